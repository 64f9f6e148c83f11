"""Parts of the sentences that findings are made of."""

import re
from collections.abc import Sequence, Sized

from repscope.core.text import natural_key

_TITLES = {
    "cka": "CKA",
    "cka_debiased": "debiased CKA",
    "cka_rbf": "RBF CKA",
    "cka_rbf_debiased": "debiased RBF CKA",
    "cca": "CCA",
    "svcca": "SVCCA",
    "pwcca": "PWCCA",
    "rsa": "RSA",
}


def measure_title(measure: str) -> str:
    return _TITLES.get(measure, measure)


def short_name(layer: str) -> str:
    """``4`` for ``hidden_states.4`` or ``layer_4``; any other layer's name as it is."""
    return re.sub(r"^(hidden_states\.|layer_)(?=[0-9]+$)", "", layer)


def layer_phrase(name: str) -> str:
    return "the layer" if name == "layer" else f"layer {short_name(name)}"


def numbers_apart(first: str, second: str) -> int | None:
    """6 for ``blocks.0.mlp`` and ``blocks.6.mlp``. None unless just one number differs."""
    a, b = natural_key(first), natural_key(second)
    differing = [(x, y) for x, y in zip(a, b, strict=False) if x != y]
    if len(a) != len(b) or len(differing) != 1:
        return None
    ((x, y),) = differing
    return y - x if isinstance(x, int) and isinstance(y, int) else None


def layers_phrase(names: Sequence[str], among: Sized = (), most: int = 6) -> str:
    """``layers 0 to 4 and 7``, or ``every layer`` if they are all that they are ``among``."""
    if len(names) == 1:
        return layer_phrase(names[0])
    if len(names) == len(among):
        return "every layer"
    runs: list[list[str]] = []
    for name in names:
        if runs and numbers_apart(runs[-1][-1], name) == 1:
            runs[-1].append(name)
        else:
            runs.append([name])
    runs = [part for run in runs for part in ([run] if run[2:] else [[name] for name in run])]
    short = [" to ".join(map(short_name, run[:1] + run[1:][-1:])) for run in runs]
    # Long names would bury the sentence.
    most = max(3, min(most, 100 // max(1, *map(len, short))))
    if len(short) > most:
        short = [*short[: most - 1], f"{sum(map(len, runs[most - 1 :]))} more"]
    return f"layers {joined(short)}"


def joined(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def figure(value: float) -> str:
    """A number in a sentence. One just short of 1 is not rounded up to it."""
    if 0.995 <= abs(value) < 0.9995:
        return f"{value:.3f}"
    if abs(value) < 100:
        return f"{value:z.2f}"
    return f"{value:,.0f}" if abs(value) < 1e7 else f"{value:.2g}"


def sentence(text: str) -> str:
    return text[0].upper() + text[1:]
