"""Random numbers for code that draws from the global generators: dropout, augmentation."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

# A user's data set or model draws from NumPy's global state, so that is the one to handle.
# ruff: noqa: NPY002


@contextmanager
def private_generators(device: torch.device, *key: int) -> Iterator[None]:
    """Seed Python's, NumPy's and torch's generators from a key, and restore them afterwards."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            reseed(device, *key)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def reseed(device: torch.device, *key: int) -> None:
    """For use within ``private_generators``. Keys that differ give unrelated draws."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
