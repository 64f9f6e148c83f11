"""Differentiable objectives for training."""

from repscope.losses.alignment import cka
from repscope.losses.information import donsker_varadhan, infonce, jensen_shannon

__all__ = ["cka", "donsker_varadhan", "infonce", "jensen_shannon"]
