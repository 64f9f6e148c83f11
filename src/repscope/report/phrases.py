"""Pieces of the sentences that findings are made of."""

import re
from collections.abc import Sequence

_TITLES = {
    "cka": "CKA",
    "cka_debiased": "debiased CKA",
    "cka_rbf": "RBF CKA",
    "cka_rbf_debiased": "debiased RBF CKA",
}


def measure_title(measure: str) -> str:
    return _TITLES.get(measure, measure)


def short_name(layer: str) -> str:
    """``4`` for ``hidden_states.4`` or ``layer_4``; any other layer's name as it is."""
    return re.sub(r"^(hidden_states\.|layer_)(?=[0-9]+$)", "", layer)


def layer_phrase(name: str) -> str:
    return "the layer" if name == "layer" else f"layer {short_name(name)}"


def layers_phrase(names: Sequence[str], most: int = 6) -> str:
    short = list(map(short_name, names))
    if len(short) == 1:
        return layer_phrase(names[0])
    # Long names would bury the sentence.
    most = max(3, min(most, 100 // max(1, *map(len, short))))
    if len(short) > most:
        short = [*short[: most - 1], f"{len(short) - most + 1} more"]
    return f"layers {', '.join(short[:-1])} and {short[-1]}"


def figure(value: float) -> str:
    """A number in a sentence. One just short of 1 is not rounded up to it."""
    if 0.995 <= abs(value) < 0.9995:
        return f"{value:.3f}"
    return (
        f"{value:z.2f}"
        if abs(value) < 100
        else f"{value:,.0f}"
        if abs(value) < 1e7
        else f"{value:.2g}"
    )


def sentence(text: str) -> str:
    return text[0].upper() + text[1:]
