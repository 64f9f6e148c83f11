"""Finding the padding in arrays that a user has padded."""

from typing import Any

import torch

from repscope.models.signature import MASK, Inputs

LENGTHS = ("length", "lengths", "lens", "seq_len", "seq_lens", "seq_lengths", "input_lengths")


def real_positions(inputs: Inputs, config: Any) -> torch.Tensor | None:
    """Which entries along the main input's first axis are real, if anything says."""
    main = next(iter(inputs.values()))
    if MASK in inputs:
        return inputs[MASK] != 0 if inputs[MASK].ndim == 1 else None
    for name, value in list(inputs.items())[1:]:
        if name in LENGTHS and value.ndim == 0 and main.ndim and _is_padding(main[int(value) :]):
            return torch.arange(len(main)) < value
        if "mask" in name and is_mask(value, main):
            return _by_content(main, value != 0, marks_padding="pad" in name)
    if config is not None and "input_ids" in inputs:
        pad, *marks = (getattr(config, f"{role}_token_id", None) for role in ("pad", "bos", "eos"))
        # A pad token that also starts or ends a text, as in GPT-2, shows nothing.
        return _between_ends(main != (-1 if pad is None or pad in marks else pad))
    return None


def is_mask(value: Any, main: Any) -> bool:
    if not (hasattr(value, "shape") and hasattr(main, "shape") and value.ndim == 1):
        return False
    return tuple(value.shape) == tuple(main.shape[:1]) and bool(((value == 0) | (value == 1)).all())


def _by_content(main: torch.Tensor, marked: torch.Tensor, marks_padding: bool) -> torch.Tensor:
    """Masks come in both polarities. The padding is the side that is all one value, at the ends."""
    for real in (~marked, marked) if marks_padding else (marked, ~marked):
        if real.any() and torch.equal(real, _between_ends(real)) and _is_padding(main[~real]):
            return real
    return ~marked if marks_padding and not marked.all() else torch.ones_like(marked)


def _is_padding(entries: torch.Tensor) -> bool:
    return bool((entries == entries[:1]).all())


def _between_ends(real: torch.Tensor) -> torch.Tensor:
    return real.cumsum(0).bool() & real.flip(0).cumsum(0).flip(0).bool()
