"""What an adapter does, and the plain behaviour that the others refine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from repscope.core.errors import InputError
from repscope.data.readers.samples import BadSampleError
from repscope.models.signature import MASK, Inputs

# Models put at most a few class or register tokens before a sample's own.
_MOST_PREPENDED = 8


@dataclass(frozen=True, eq=False)
class Window:
    """A sample, or one window of it, ready for the model but for the batch axis.

    ``length`` is how much of it is real, in the adapter's own unit: tokens or audio samples.
    """

    inputs: Inputs
    length: int

    @cached_property
    def shape(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(value.shape) for value in self.inputs.values())

    def differs(self, other: "Window") -> bool:
        return not all(map(torch.equal, self.inputs.values(), other.inputs.values()))

    def reversed(self) -> "Window":
        """Other content of the same shape, for trials."""
        name, main = next(iter(self.inputs.items()))
        return replace(self, inputs=self.inputs | {name: main.flatten().flip(0).view(main.shape)})

    def faint(self) -> "Window":
        """The same, far weaker, for trials."""
        name, main = next(iter(self.inputs.items()))
        if not main.is_floating_point():
            return self.reversed()
        return replace(self, inputs=self.inputs | {name: main / 64})


class Adapter(ABC):
    """Turns samples into input for one model.

    Attributes:
        position: What one position of a layer is, for the record.
        can_pad: Whether pieces of unequal length can be put in one batch at all.
        most_per_batch: A cap on count times length, so that long samples do not exhaust memory.
        record: What results should say about the preparation.
    """

    position = "position"
    can_pad = False
    most_per_batch = 2**62
    pad_id = 0

    def __init__(self) -> None:
        self.record: dict[str, Any] = {}

    @abstractmethod
    def pieces(self, value: Any) -> list[Window]:
        """Raises ``BadSampleError`` if this sample cannot be used."""

    def size(self, value: Any) -> int | None:
        """A sample's total length, where that is cheap to know. It refuses as ``pieces`` does."""
        return None

    def collate(self, pieces: Sequence[Window]) -> Inputs:
        """Stack pieces, padding on the right, where it leaves every real position's index alone."""
        names = pieces[0].inputs
        if all(piece.shape == pieces[0].shape for piece in pieces):
            return {name: torch.stack([piece.inputs[name] for piece in pieces]) for name in names}
        return {
            name: pad_sequence(
                [torch.atleast_1d(piece.inputs[name]) for piece in pieces],
                batch_first=True,
                padding_value=self.pad_id if name == "input_ids" else 0,
            ).view(len(pieces), *([-1, *example.shape[1:]] if example.ndim else []))
            for name, example in names.items()
        }

    def real(self, pieces: Sequence[Window], positions: int) -> torch.Tensor | None:
        """Which of a layer's positions belong to each piece. None stands for all of them."""
        if MASK not in pieces[0].inputs or pieces[0].inputs[MASK].ndim != 1:
            return None
        mask = pad_sequence([piece.inputs[MASK] for piece in pieces], batch_first=True)
        if not 0 <= (prepended := positions - mask.shape[1]) <= _MOST_PREPENDED:
            return None
        return torch.nn.functional.pad(mask != 0, (prepended, 0), value=True)


def leading(counts: Sequence[int], positions: int) -> torch.Tensor:
    """A mask of each row's first ``counts`` positions."""
    return torch.arange(positions) < torch.tensor(counts)[:, None]


@dataclass(frozen=True)
class WindowLimit:
    """The longest stretch that goes through the model at once, and what happens beyond it."""

    size: int | None
    split: bool
    unit: str
    per_unit: float = 1

    @staticmethod
    def of(
        window: bool | float, limit: int | None, unit: str, per_unit: float = 1
    ) -> "WindowLimit":
        if isinstance(window, bool):
            return WindowLimit(limit, window, unit, per_unit)
        size = round(window * per_unit)
        if limit is not None and size > limit:
            raise InputError(
                f"window={window} is over the model's limit of {limit / per_unit:g} {unit}."
            )
        return WindowLimit(size, True, unit, per_unit)

    def spans(self, length: int, shortest: int = 1, overhead: int = 0) -> list[slice]:
        """Consecutive windows over ``length``, to each of which the model adds ``overhead``."""
        if self.size is None or length + overhead <= self.size:
            return [slice(0, length)]
        if not self.split:
            raise BadSampleError(
                f"is too long: {(length + overhead) / self.per_unit:,.6g} {self.unit}, and the "
                f"model's window is {self.size / self.per_unit:g}; window=True (--window) runs it "
                "in pieces"
            )
        step = self.size - overhead
        if step < 2 * shortest:
            raise InputError("The window is too short for this model. Choose a longer one.")
        edges = [*range(0, length, step), length]
        edges[-2] = min(edges[-2], length - shortest)
        return [slice(start, stop) for start, stop in pairwise(edges)]
