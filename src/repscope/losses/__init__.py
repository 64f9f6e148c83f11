"""Differentiable objectives for training."""

from repscope.losses.alignment import cka

__all__ = ["cka"]
