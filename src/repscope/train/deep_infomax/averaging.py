"""A running average of an encoder's weights.

It gains what a decaying learning rate would, without needing to know when the run will end. So a
finished run can go on, and still equal one that was longer from the start.
"""

from torch import nn

from repscope.core.weight_files import Tensors

# Step t counts in proportion to t to this power, so the average lags by an eighth of the run.
_RECENCY = 6


class Average:
    """``spare`` holds the set of weights that is not in the encoder: the average, till a swap."""

    def __init__(self, encoder: nn.Module) -> None:
        self._live = {n: p.detach() for n, p in encoder.named_parameters() if p.requires_grad}
        self.spare = {name: value.clone() for name, value in self._live.items()}

    def update(self, step: int) -> None:
        for name, value in self._live.items():
            self.spare[name].lerp_(value, (_RECENCY + 1) / (_RECENCY + step))

    def swap(self) -> None:
        for name, value in self._live.items():
            held = value.clone()
            value.copy_(self.spare[name])
            self.spare[name] = held

    def restore(self, spare: Tensors) -> None:
        for name, value in self.spare.items():
            value.copy_(spare[name])
