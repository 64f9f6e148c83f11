"""Reading a store a few rows at a time."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors import safe_open

from repscope.core.errors import InputError, counted
from repscope.data.store.manifest import Manifest, damaged, shard_paths

# This much is checksummed on opening, and the rest when first read, so that a small store
# fails early and a huge one opens at once.
_CHECKED_ON_OPENING = 64 * 2**20


class Shards:
    """A store's files, each checked against the manifest before it is used."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder.resolve()
        self.manifest = manifest
        self.starts = np.cumsum([0] + [shard["rows"] for shard in manifest.shards])
        self._checked: dict[Path, tuple[int, int, int]] = {}

    def check(self, budget: float) -> None:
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
        stat = path.stat()
        if stat.st_size != expected["bytes"]:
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

    def row_ids(self) -> Iterator[Any]:
        for shard in self._sample_files():
            for id_, count in zip(shard["ids"], shard["counts"], strict=True):
                yield from [id_] * count

    def _sample_files(self) -> Iterator[dict[str, list[Any]]]:
        for index in range(len(self.manifest.shards)):
            yield json.loads(self.file(index, "samples").read_bytes())

    def labels(self) -> pd.DataFrame:
        table = pd.DataFrame(self.samples("labels"))
        for name, kind in self.manifest.label_types.items():
            dtype = pd.CategoricalDtype(**kind) if isinstance(kind, dict) else kind
            table[name] = table[name].astype(dtype)
        return table


class StoredLayer:
    """One layer of a store. It is indexed like a tensor, and reads only what is asked for."""

    def __init__(self, shards: Shards, index: int) -> None:
        entry = shards.manifest.layers[index]
        self._shards = shards
        self._key = str(index)
        self.shape = (int(shards.starts[-1]), int(entry["width"]))
        self.dtype: torch.dtype = getattr(torch, entry["dtype"])

    def __getitem__(self, index: tuple[slice | torch.Tensor, slice]) -> torch.Tensor:
        rows, columns = index
        wanted = torch.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        out = torch.empty(len(wanted), len(range(self.shape[1])[columns]), dtype=self.dtype)
        starts = self._shards.starts
        ordered, places = wanted.sort()
        edges = np.searchsorted(ordered.numpy(), starts)
        for shard in np.flatnonzero(np.diff(edges)):
            part = slice(edges[shard], edges[shard + 1])
            local = ordered[part] - starts[shard]
            # The file is mapped for this copy alone, so its pages never pile up in memory.
            with safe_open(self._shards.file(int(shard), "tensors"), "pt") as file:
                stored = file.get_tensor(self._key)[:, columns]
                if isinstance(rows, slice):
                    out[part] = stored[int(local[0]) : int(local[-1]) + 1 : rows.step]
                else:
                    out[places[part]] = stored[local]
        return out


def open_store(folder: Path) -> Shards:
    manifest = Manifest.read(folder)
    if not manifest.complete:
        raise InputError(
            f"The store {folder} is unfinished: it stops after "
            f"{counted(manifest.samples_done, 'sample')}. If nothing is still writing it, run "
            "the same command again to resume."
        )
    shards = Shards(folder, manifest)
    shards.check(_CHECKED_ON_OPENING)
    return shards
