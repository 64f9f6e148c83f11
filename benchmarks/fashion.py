"""Fashion-MNIST (Xiao et al. 2017, MIT licence), from Debian's dataset-fashion-mnist.

Set FASHION_MNIST to the folder of its four .gz files if they are elsewhere.
"""

import gzip
import os
from pathlib import Path

import numpy as np
import torch


def load(split="train", count=None):
    """Images (n, 1, 28, 28) from 0 to 1, and their classes. ``split`` is "train" or "test"."""
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    prefix = {"train": "train", "test": "t10k"}[split]

    def read(name, header):
        path = folder / f"{prefix}-{name}-ubyte.gz"
        if not path.exists():
            raise SystemExit(
                f"{path} is missing. Install dataset-fashion-mnist, or set FASHION_MNIST."
            )
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 1, 28, 28)[:count]
    return torch.tensor(images) / 255, torch.tensor(read("labels-idx1", 8)[:count]).long()
