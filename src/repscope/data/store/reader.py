"""Reading a store a few rows at a time."""

import hashlib
import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open

from repscope.data.store.manifest import Manifest, damaged, shard_paths

# This much is checksummed on opening, and the rest when first read, so that a small store
# fails early and a huge one opens at once.
_CHECKED_ON_OPENING = 64 * 2**20


class Shards:
    """A store's files, each checked against the manifest before it is used."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest = folder.resolve(), manifest
        self.starts = list(accumulate((shard["rows"] for shard in manifest.shards), initial=0))
        self._checked: dict[Path, tuple[int, int, int]] = {}

    def check(self, budget: float = _CHECKED_ON_OPENING) -> None:
        """Check every file's size, and the checksums of the first ``budget`` bytes."""
        for index, shard in enumerate(self.manifest.shards):
            for part in ("tensors", "samples"):
                budget -= shard[part]["bytes"]
                self.file(index, part, checksum=budget >= 0)

    def file(self, index: int, part: str, checksum: bool = True) -> Path:
        path = shard_paths(self.folder, index)[part]
        expected = self.manifest.shards[index][part]
        if not path.is_file():
            raise damaged(path, "it is missing")
        if (stat := path.stat()).st_size != expected["bytes"]:
            sizes = f"{stat.st_size:,} bytes, not {expected['bytes']:,}"
            raise damaged(path, f"it was truncated or altered ({sizes})")
        state = (stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns)
        if checksum and self._checked.get(path) != state:
            with path.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != expected["sha256"]:
                    raise damaged(path, "it was altered, and no longer matches its checksum")
            self._checked[path] = state
        return path

    def samples(self, field: str) -> list[Any]:
        """``ids``, ``counts`` or ``labels``: an entry for each sample."""
        return [entry for shard in self._sample_files() for entry in shard[field]]

    def runs(self) -> Iterator[tuple[Any, int]]:
        """Each sample's id, with its number of rows."""
        for shard in self._sample_files():
            yield from zip(shard["ids"], shard["counts"], strict=True)

    def _sample_files(self) -> Iterator[dict[str, list[Any]]]:
        for index in range(len(self.manifest.shards)):
            yield json.loads(self.file(index, "samples").read_bytes())


class StoredLayer:
    """One layer of a store. It is indexed like a tensor, and reads only what is asked for."""

    def __init__(self, shards: Shards, index: int) -> None:
        entry = shards.manifest.layers[index]
        self._shards, self._key = shards, str(index)
        self.shape = (shards.starts[-1], int(entry["width"]))
        self.dtype: torch.dtype = getattr(torch, entry["dtype"])

    @property
    def identity(self) -> list[str]:
        return [self._key, *(shard["tensors"]["sha256"] for shard in self._shards.manifest.shards)]

    def __getitem__(self, index: tuple[slice | torch.Tensor, slice]) -> torch.Tensor:
        rows, columns = index
        starts, width = self._shards.starts, len(range(self.shape[1])[columns])
        if isinstance(rows, slice) and rows.step in (None, 1):
            start, stop, _ = rows.indices(self.shape[0])
            out = torch.empty(max(0, stop - start), width, dtype=self.dtype)
            for shard in range(bisect_right(starts, start) - 1, bisect_left(starts, stop)):
                first, last = max(start, starts[shard]), min(stop, starts[shard + 1])
                local = slice(first - starts[shard], last - starts[shard])
                out[first - start : last - start] = self._mapped(shard)[local, columns]
            return out
        wanted = torch.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        out = torch.empty(len(wanted), width, dtype=self.dtype)
        ordered, places = wanted.sort()
        edges = np.searchsorted(ordered.numpy(), starts)
        for shard in np.flatnonzero(np.diff(edges)).tolist():
            part = slice(edges[shard], edges[shard + 1])
            out[places[part]] = self._mapped(shard)[:, columns][ordered[part] - starts[shard]]
        return out

    def _mapped(self, shard: int) -> torch.Tensor:
        """The file stays mapped only as long as this tensor lives, so its pages never pile up."""
        with safe_open(self._shards.file(shard, "tensors"), "pt") as file:
            return file.get_tensor(self._key)
