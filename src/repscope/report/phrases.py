"""Pieces of the sentences that findings are made of."""

from collections.abc import Sequence

_TITLES = {
    "cka": "CKA",
    "cka_debiased": "debiased CKA",
    "cka_rbf": "RBF CKA",
    "cka_rbf_debiased": "debiased RBF CKA",
}


def measure_title(measure: str) -> str:
    return _TITLES.get(measure, measure)


def layer_phrase(name: str) -> str:
    """``layer 4`` for ``hidden_states.4``; any other layer by its name."""
    return f"layer {name.removeprefix('hidden_states.').removeprefix('layer_')}"


def layers_phrase(names: Sequence[str], most: int = 6) -> str:
    short = [layer_phrase(name).removeprefix("layer ") for name in names]
    if len(short) == 1:
        return f"layer {short[0]}"
    if len(short) > most:
        short = [*short[: most - 1], f"{len(short) - most + 1} more"]
    return f"layers {', '.join(short[:-1])} and {short[-1]}"


def figure(value: float) -> str:
    """A number in a sentence. One just short of 1 is not rounded up to it."""
    if 0.995 <= abs(value) < 0.9995:
        return f"{value:.3f}"
    return (
        f"{value:z.2f}"
        if abs(value) < 10
        else f"{value:,.0f}"
        if abs(value) < 1e7
        else f"{value:.2g}"
    )


def sentence(text: str) -> str:
    return text[0].upper() + text[1:]
