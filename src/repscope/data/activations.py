"""Activations: a matrix for each layer, with the id and labels of each row."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from repscope.core import memory
from repscope.core.errors import InputError, counted, listing, unknown
from repscope.core.globs import layer_patterns, matching
from repscope.core.jsonable import plain
from repscope.core.types import ArrayLike, FilePath, Label, Labels, Layers
from repscope.core.version import __version__
from repscope.data.arrays import as_list, as_matrix
from repscope.data.block import Block
from repscope.data.store.manifest import Manifest
from repscope.data.store.reader import Shards, StoredLayer
from repscope.data.store.shards import SHARD_BYTES
from repscope.data.store.writer import writing
from repscope.data.tables.names import find_column

Matrix = torch.Tensor | StoredLayer


class Activations:
    """The same rows as each layer sees them.

    Args:
        layers: A name and an array for each layer. Rows are samples; a 1-D array is one feature,
            and axes after the first are flattened. Arrays are not copied, and never changed.
        labels: A table, a dict of columns or one column, with an entry for each row.
        ids: The sample that each row belongs to. Two sets of activations are joined by id. Rows
            that share one, as a sentence's tokens do, are treated as dependent.
        meta: How they were made. Results carry it along.

    Attributes:
        meta: The same, as a dict.
        has_ids: Whether the rows came with ids, and are not just numbered.
        sources: The files that they came from, which no result is saved over.

    Raises:
        InputError: If a layer is not an array of real numbers, if the layers, labels and ids
            differ in length, or if an id is missing.

    Example:
        >>> import numpy as np
        >>> import repscope as rs
        >>> layers = {"early": np.zeros((3, 8)), "late": np.ones((3, 2, 2))}
        >>> acts = rs.Activations(layers, {"speaker": ["ann", "bo", "bo"]}, ids=["a", "b", "c"])
        >>> len(acts), acts.layers, acts["late"].shape
        (3, ['early', 'late'], torch.Size([3, 4]))
    """

    def __init__(
        self,
        layers: Mapping[Any, ArrayLike | StoredLayer],
        labels: Labels | None = None,
        ids: ArrayLike | pd.Index | None = None,
        *,
        meta: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(layers, Mapping) or not layers:
            raise InputError(
                "Activations needs a dict with an array for each layer: {name: array}."
            )
        self._matrices: dict[str, Matrix] = {
            str(name): rows if isinstance(rows, StoredLayer) else as_matrix(rows, f"Layer {name!r}")
            for name, rows in layers.items()
        }
        if len(self._matrices) < len(layers):
            raise InputError(f"Two layers have the same name, among {listing(layers)}. Rename one.")
        for name, matrix in self._matrices.items():
            self._check_count(f"layer {name!r}", matrix.shape[0])
        self.meta: dict[str, Any] = dict(meta or {})
        self.sources: tuple[Path, ...] = ()
        self.has_ids = ids is not None
        if labels is not None:
            self.labels = as_table(labels)
            self._check_count("labels", len(self.labels))
        if ids is not None:
            self.ids = plain(as_list(ids))
            self._check_count("ids", len(self.ids))
            if not all(isinstance(id_, str | int | float) for id_ in self.ids):
                raise InputError("Every id must be a string or a number, and none may be missing.")

    @staticmethod
    def from_block(block: Block, meta: Mapping[str, Any]) -> "Activations":
        owners = np.repeat(np.arange(len(block.ids)), block.counts)
        labels = pd.DataFrame(block.labels).iloc[owners]
        return Activations(block.layers, labels, [block.ids[i] for i in owners], meta=meta)

    @property
    def layers(self) -> list[str]:
        """The layers' names, in order."""
        return list(self._matrices)

    @cached_property
    def ids(self) -> list[Any]:
        """Each row's sample. Rows that came without ids are numbered from 0."""
        return list(range(len(self)))

    @cached_property
    def labels(self) -> pd.DataFrame:
        """A table with a row for each row and a column for each label."""
        return pd.DataFrame(index=pd.RangeIndex(len(self)))

    @cached_property
    def samples(self) -> np.ndarray | None:
        """A number for each row's sample, or None where each row is a sample of its own."""
        if self._one_row_each:
            return None
        if (sizes := self.sample_sizes) is not None:
            return np.repeat(np.arange(len(sizes)), sizes)
        return pd.factorize(pd.Series(self.ids, dtype=object))[0]

    @property
    def positions(self) -> np.ndarray:
        """Each row's place within its sample: the token, frame or pixel number."""
        if self.samples is None:
            return np.zeros(len(self), dtype=np.int64)
        return pd.Series(self.samples).groupby(self.samples).cumcount().to_numpy()

    @property
    def name(self) -> str | None:
        """What to call these activations: their store or file, or else their model."""
        return self.meta.get("source") or self.meta.get("model")

    @property
    def notes(self) -> tuple[str, ...]:
        """What capture or loading had to say about these rows."""
        return tuple(self.meta.get("notes", ()))

    @cached_property
    def sample_sizes(self) -> np.ndarray | None:
        """Each sample's number of rows, or None if some sample's rows do not stand together."""
        if not self.has_ids or len(set(self.ids)) == len(self):
            return np.broadcast_to(np.int64(1), len(self))
        return self._run_lengths()

    def _named(self, layer: str | int) -> str:
        if (name := str(layer)) in self._matrices:
            return name
        from_end = {str(place): own for place, own in enumerate(self.layers, -len(self.layers))}
        for known in (f"hidden_states.{name}", from_end.get(name)):
            if known in self._matrices:
                return known
        raise unknown("layer", layer, self._matrices)

    def _run_lengths(self) -> np.ndarray | None:
        sizes: dict[Any, int] = {}
        for id_, count in self.runs():
            if id_ in sizes:
                return None
            sizes[id_] = count
        return np.fromiter(sizes.values(), np.int64)

    def runs(self) -> Iterator[tuple[Any, int]]:
        """Each run of rows that share an id, with its length. A store's are not held."""
        for id_, entries in groupby(self._entries(), key=itemgetter(0)):
            yield id_, sum(count for _, count in entries)

    def checksums(self) -> list[Any]:
        """Enough to tell these numbers from others."""
        return [(name, _checksum(matrix)) for name, matrix in self._matrices.items()]

    def matrix(self, layer: str | int) -> Matrix:
        """A layer without reading it: index it as ``[rows, columns]`` to read a part.

        Args:
            layer: Its name, 5 for ``hidden_states.5``, or -1 for the last.

        Returns:
            A tensor or, for a store, an object with a ``shape`` that is indexed like one.

        Raises:
            InputError: If there is no such layer.
        """
        return self._matrices[self._named(layer)]

    def select(self, layers: Layers | None) -> "Activations":
        """Some of the layers, with nothing copied or read.

        Args:
            layers: As for ``rs.capture``: names, globs, 5 for ``hidden_states.5``, or -1 for the
                last. None keeps them all.

        Returns:
            The same rows, ids and labels, with these layers in the order given.

        Raises:
            InputError: If a name or glob matches no layer.
        """
        if layers is None or (isinstance(layers, list | tuple) and not layers):
            return self
        names = []
        for pattern in layer_patterns(layers) or ():
            names += matching(pattern, self._matrices) or [self._named(pattern)]
        chosen = copy(self)
        chosen._matrices = {name: self._matrices[name] for name in names}
        return chosen

    def column(self, column: Label, what: str) -> pd.Series:
        """A value for each row, from a label's name (in any letter case) or from an array.

        Args:
            column: The name or the array.
            what: What an error should call it, such as ``"target"``.

        Returns:
            The values, in the order of the rows.

        Raises:
            InputError: If there is no such label, or some row has no value.
        """
        if isinstance(column, str):
            values = self.labels[find_column(self.labels, column, f"label column, for {what},")]
        else:
            table = as_table(column)
            if table.shape[1] != 1:
                raise InputError(f"{what} must be one column, and has {table.shape[1]}.")
            values = table.iloc[:, 0].rename(getattr(column, "name", None) or what)
            self._check_count(what, len(values))
        if len(missing := np.flatnonzero(values.isna())):
            raise InputError(
                f"{what} ({values.name!r}) is missing for {counted(len(missing), 'row')}: "
                f"{listing(self.ids[row] for row in missing)}. Fill them in, or leave them out."
            )
        return values

    def describe(self) -> dict[str, Any]:
        """What a result records about these activations.

        Returns:
            ``meta`` without its notes and version, with ``model``, ``row_unit``, ``pooling``, the
            number of rows ``n`` and, where a sample has several rows, the number of ``samples``.
        """
        kind = "sample" if self._one_row_each else "part of a sample"
        record = {"model": None, "row_unit": kind, "pooling": None, **self.meta, "n": len(self)}
        if not self._one_row_each:
            sizes = self.sample_sizes
            record["samples"] = len(set(self.ids) if sizes is None else sizes)
        return {key: value for key, value in record.items() if key not in ("notes", "version")}

    def save(self, path: FilePath, *, overwrite: bool = False) -> Path:
        """Write a store, which ``rs.load`` opens.

        Args:
            path: A new or empty folder.
            overwrite: Whether a store that is already there may be replaced.

        Returns:
            The store's folder.

        Raises:
            InputError: If the path is taken, another process is writing it, or the disk is too
                small.
        """
        folder = Path(path).expanduser()
        manifest = Manifest(
            label_types={name: _type_of(self.labels[name]) for name in self.labels},
            has_ids=self.has_ids,
            ids_repeat=not self._one_row_each,
            meta={"version": __version__, **self.meta},
        )
        row_bytes = sum(m.shape[1] * m.dtype.itemsize for m in self._matrices.values())
        step = max(1, SHARD_BYTES // row_bytes)
        with writing(folder, manifest, row_bytes * len(self), overwrite, self.sources) as writer:
            for start in range(0, len(self), step):
                rows = slice(start, start + step)
                ids = self.ids[rows]
                layers = {name: m[rows, :].cpu() for name, m in self._matrices.items()}
                labels = self.labels.iloc[rows].to_dict("records") or [{}] * len(ids)
                writer.add(Block(layers, ids, [1] * len(ids), labels), start + len(ids))
                writer.flush()
        return folder

    def __getitem__(self, layer: str | int) -> torch.Tensor:
        matrix = self.matrix(layer)
        if isinstance(matrix, StoredLayer):
            needed = len(self) * matrix.shape[1] * matrix.dtype.itemsize
            memory.require(needed, f"Layer {layer!r}", "Read a part: acts.matrix(layer)[rows, :].")
        return matrix[:, :]

    def __len__(self) -> int:
        return next(iter(self._matrices.values())).shape[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._matrices)

    def __repr__(self) -> str:
        return f"Activations({counted(len(self), 'row')}; layers {listing(self.layers, 3)})"

    @property
    def _one_row_each(self) -> bool:
        return self.sample_sizes is not None and len(self.sample_sizes) == len(self)

    def _entries(self) -> Iterator[tuple[Any, int]]:
        return ((id_, 1) for id_ in self.ids)

    def _check_count(self, what: str, count: int) -> None:
        if count != len(self):
            raise InputError(
                f"Layer {self.layers[0]!r} has {len(self)} rows, and {what} has {count}. "
                "They must have one for each of the same samples."
            )


class StoredActivations(Activations):
    """Activations that stay on disk. Ids and labels are read when first asked for."""

    def __init__(self, folder: Path) -> None:
        manifest = Manifest.read(folder)
        if not manifest.complete:
            raise InputError(
                f"The store {folder} is unfinished: it stops after "
                f"{counted(manifest.samples_done, 'sample')}. If nothing is still writing it, run "
                "the same command again to resume."
            )
        self._shards = Shards(folder, manifest)
        self._shards.check()
        layers = {e["name"]: StoredLayer(self._shards, i) for i, e in enumerate(manifest.layers)}
        super().__init__(layers, meta={**manifest.meta, "source": self._shards.folder.name})
        self.sources = (self._shards.folder,)
        self.has_ids = manifest.has_ids

    @cached_property
    def ids(self) -> list[Any]:
        return [id_ for id_, count in self._entries() for _ in range(count)]

    @cached_property
    def sample_sizes(self) -> np.ndarray | None:
        manifest = self._shards.manifest
        if manifest.ids_repeat:
            return self._run_lengths()
        if sum(shard["sample_count"] for shard in manifest.shards) == len(self):
            return np.broadcast_to(np.int64(1), len(self))
        return np.array(self._shards.samples("counts"))

    @cached_property
    def labels(self) -> pd.DataFrame:
        table = pd.DataFrame(self._shards.samples("labels"))
        for name, kind in self._shards.manifest.label_types.items():
            dtype = pd.CategoricalDtype(**kind) if isinstance(kind, dict) else kind
            table[name] = table[name].astype(dtype)
        return table.loc[table.index.repeat(self._shards.samples("counts"))].reset_index(drop=True)

    def _entries(self) -> Iterator[tuple[Any, int]]:
        return self._shards.runs()


def _checksum(matrix: Matrix) -> Any:
    """Sums of the bits by row and by column, which a GPU makes at the speed of reading."""
    if isinstance(matrix, StoredLayer):
        return matrix.identity
    whole = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[matrix.dtype.itemsize]
    blocks = [block.view(whole) for block in matrix.split(max(1, 2**22 // matrix.shape[1]))]
    by_column = sum(block.sum(0) for block in blocks)
    return str(matrix.dtype), torch.cat([block.sum(1) for block in blocks]), by_column


def as_table(labels: Any) -> pd.DataFrame:
    def values(column: Any) -> Any:
        if isinstance(column, list | tuple) and any(map(torch.is_tensor, column[:1])):
            return [values(item) for item in column]
        if isinstance(column, pd.Series):
            return column.reset_index(drop=True)
        return column.tolist() if torch.is_tensor(column) else column

    try:
        if isinstance(labels, Mapping):
            labels = {name: values(column) for name, column in labels.items()}
        table = pd.DataFrame(values(labels)).reset_index(drop=True)
    except (ValueError, TypeError) as error:
        raise InputError(f"The labels are not columns of equal length: {error}") from error
    table.columns = ["label"] if list(table) == [0] else list(map(str, table))
    if table.columns.has_duplicates:
        raise InputError(f"Two label columns share a name, among {listing(table)}. Rename one.")
    return table


def _type_of(column: pd.Series) -> str | dict[str, Sequence[Any] | bool]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return {"categories": column.cat.categories.tolist(), "ordered": column.cat.ordered}
    return str(column.dtype)
