"""From blocks of rows, as they arrive, to the files of shards."""

import hashlib
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch

from repscope.core.files import write_atomically
from repscope.core.jsonable import plain
from repscope.data.block import Block

SHARD_BYTES = 32 * 2**20


class Buffer(ABC):
    """Holds blocks until they are enough for a shard, or have waited long."""

    def __init__(self, samples_done: int) -> None:
        self._waiting: list[Block] = []
        self._waiting_bytes = 0
        self._done = samples_done
        self._opened = self._flushed = time.monotonic()

    @abstractmethod
    def save(self, block: Block, samples_done: int) -> None: ...

    def add(self, block: Block, samples_done: int) -> None:
        """Take the rows of the data's samples up to number ``samples_done``."""
        first = not self._done
        self._waiting.append(block)
        self._waiting_bytes += block.nbytes
        self._done = samples_done
        # A kill costs at most a twentieth of the run so far, yet a long run makes few files.
        now = time.monotonic()
        due = now - self._flushed >= min(max(0.25, (now - self._opened) / 20), 120)
        if due or first or self._waiting_bytes >= SHARD_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
            self.save(Block.join(waiting), self._done)
            self._flushed = time.monotonic()


def write_shard(block: Block, paths: Mapping[str, Path]) -> dict[str, Any]:
    """Write both files, and give the manifest's entry for them, with the ``layers`` they hold."""
    tensors = {str(index): rows for index, rows in enumerate(block.layers.values())}
    samples = {"ids": block.ids, "counts": block.counts, "labels": block.labels}
    as_json = json.dumps(plain(samples)).encode()
    entry: dict[str, Any] = {"rows": sum(block.counts), "sample_count": len(block.counts)}
    for part, content in ("tensors", safetensors.torch.save(tensors)), ("samples", as_json):
        write_atomically(paths[part], content)
        entry[part] = {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    entry["layers"] = [
        {"name": name, "width": rows.shape[1], "dtype": str(rows.dtype).removeprefix("torch.")}
        for name, rows in block.layers.items()
    ]
    return entry
