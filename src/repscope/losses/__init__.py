"""Differentiable objectives for training."""
