"""Finding samples that occur more than once.

Two copies of an input that ran in different batches differ by rounding, so equality is not enough.
Samples are compared through a few random projections, which takes n log n time.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from repscope.engine.layer import Layer
from repscope.stats.scaling import Scaler

_PROJECTIONS = 8
# In standard deviations. Float32 rounding in a deep model is some hundred times smaller.
_ALIKE = 1e-3
_EQUAL = 1e-10
# Rows that fill fewer directions than this spread implies come that close by accident.
_LEAST_SPREAD = 0.02
# A layer that sends more of the samples to one point has merged inputs that differ.
_LARGEST_SHARE = 0.1


def find_copies(layers: Sequence[Layer], samples: np.ndarray | None = None) -> np.ndarray:
    """A number for each row, from 0, shared by all rows of samples that are copies of each other.

    Args:
        samples: Each row's sample, where a sample has several rows.
    """
    samples = np.arange(layers[0].n) if samples is None else samples
    generator = torch.Generator().manual_seed(0)
    sketches = [_sketch(layer, samples, generator) for layer in layers if not layer.constant]
    if not sketches:
        return samples
    each = [_alike(sketch) for sketch in sketches]
    if len(each) == 1:
        return each[0][samples]
    telling = [sets for sets in each if np.bincount(sets).max() <= _LARGEST_SHARE * len(sets)]
    return join(_alike(np.sum(sketches, axis=0) / len(sketches) ** 0.5), *telling)[samples]


def rounding_tolerance(layer: Layer, squared_norms: torch.Tensor) -> torch.Tensor:
    """For each centred row, its part of the squared distance within which two rows are one point.

    Neighbours' distances need this stricter rule: ``find_copies`` would merge a tight cluster.
    """
    typical = float(squared_norms.median())
    raw_length = typical**0.5 + float(layer.mean.norm()) * layer.scale
    rounding = min((32 * layer.eps * raw_length) ** 2, 1e-9 * typical)
    # A distance that comes from inner products is no more precise than they are.
    return 1e-14 * squared_norms + rounding / 2


def join(*partitions: np.ndarray) -> np.ndarray:
    """The finest sets that keep whole every set of every partition, numbered by first row."""
    count = len(partitions[0])
    firsts = []
    for partition in partitions:
        _, first, inverse = np.unique(partition, return_index=True, return_inverse=True)
        firsts.append(first[inverse])
    return _connect(np.tile(np.arange(count), len(firsts)), np.concatenate(firsts), count)


def _connect(starts: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
    links = coo_array((np.ones(len(starts), dtype=bool), (starts, ends)), shape=(count, count))
    return connected_components(links, directed=False)[1].astype(np.int64)


def _sketch(layer: Layer, samples: np.ndarray, generator: torch.Generator) -> np.ndarray:
    """Samples by projections. A shared token does not make two sentences copies, so rows add up."""
    scaler = Scaler.fit(layer)
    axes = torch.randn(layer.dim, _PROJECTIONS, dtype=torch.float64, generator=generator)
    axes = axes.to(layer.device)
    rows = torch.cat([scaler.scale(layer.raw(block)) @ axes for block in layer.row_blocks()])
    sketch = rows.cpu().numpy()
    if (samples != np.arange(layer.n)).any():
        sketch = np.stack([np.bincount(samples, column) for column in sketch.T], 1)
    # The median keeps one wild row from making all the others look alike.
    some = sketch[:: 1 + len(sketch) // 512]
    typical = np.median(np.abs(some - np.median(some, axis=0)))
    return sketch / (typical or sketch.std() or 1)


def _any_near(sketch: np.ndarray) -> bool:
    """False if no two points can be alike, which a few sorts show sooner than a tree does."""
    runs = np.zeros(len(sketch))
    for axis in range(_PROJECTIONS):
        # Each run of near points gets a range of its own along the axis.
        keys = runs * 1e4 + sketch[:, axis].clip(-1e3, 1e3)
        order = keys.argsort()
        apart = np.concatenate([[True], np.diff(keys[order]) > 2 * _ALIKE, [True]])
        if not (kept := ~(apart[:-1] & apart[1:])).any():
            return False
        sketch, runs = sketch[order[kept]], apart[:-1].cumsum()[kept]
    return True


def _alike(sketch: np.ndarray) -> np.ndarray:
    if not _any_near(sketch):
        return np.arange(len(sketch))
    # Exact copies go first: a tree cannot split them.
    cells = np.ascontiguousarray(np.round(sketch / _EQUAL) + 0.0).view(f"V{8 * _PROJECTIONS}")
    _, first, inverse = np.unique(cells[:, 0], return_index=True, return_inverse=True)
    points = sketch[first]
    spread = np.linalg.svd(points - points.mean(0), compute_uv=False)
    spread_out = len(points) > _PROJECTIONS and spread[-1] > _LEAST_SPREAD * spread[0]
    distances, neighbours = KDTree(points).query(
        points, k=8, distance_upper_bound=_ALIKE if spread_out else 4 * _EQUAL
    )
    near = np.isfinite(distances)
    return join(_connect(near.nonzero()[0], neighbours[near], len(points))[inverse])
