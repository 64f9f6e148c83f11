"""A run of rows with the samples that they belong to: what capture yields and a shard holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Block:
    """Rows of every layer. Sample ``i`` owns the next ``counts[i]`` rows."""

    layers: dict[str, torch.Tensor]
    ids: list[Any]
    counts: list[int]
    labels: list[dict[str, Any]]

    @property
    def nbytes(self) -> int:
        return sum(rows.nbytes for rows in self.layers.values())

    @staticmethod
    def join(blocks: Sequence["Block"]) -> "Block":
        """One block from several, which are emptied layer by layer to keep a single copy."""
        names = list(blocks[0].layers)
        return Block(
            {name: torch.cat([block.layers.pop(name) for block in blocks]) for name in names},
            [id_ for block in blocks for id_ in block.ids],
            [count for block in blocks for count in block.counts],
            [row for block in blocks for row in block.labels],
        )
