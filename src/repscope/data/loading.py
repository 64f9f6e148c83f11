"""Activations from a store, from files, or from whatever a caller holds."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zipfile import BadZipFile, is_zipfile

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from pandas.api.types import is_string_dtype
from typing_extensions import TypeAliasType

from repscope.core import memory
from repscope.core.errors import InputError, listing
from repscope.core.files import is_result
from repscope.core.text import natural_key
from repscope.core.types import ArrayLike, FilePath
from repscope.data.activations import Activations, StoredActivations
from repscope.data.arrays import as_list
from repscope.data.store.manifest import is_store
from repscope.data.tables.names import FILE_COLUMNS, ID_COLUMNS
from repscope.data.tables.reading import Table, open_table

_LABEL_NAMES = ("label", "labels", "class", "target", "group", "groups", "split", "speaker")
_TABLES = (".csv", ".tsv")
_SUFFIXES = (".npy", ".npz", ".pt", ".pth", ".safetensors", *_TABLES)
_KINDS = ".npy, .npz, .safetensors, .pt or .csv"
_UNREADABLE = (OSError, EOFError, ValueError, RuntimeError, LookupError)

# Activations, the path of a store or file, a dict or list of arrays, or one array.
ActivationsLike = TypeAliasType(
    "ActivationsLike", Activations | FilePath | Mapping[str, ArrayLike] | ArrayLike
)


def load(path: FilePath) -> Activations:
    """Open a store, a .npy, .npz, .safetensors, .pt or .csv file, or a folder of such files.

    A store stays on disk and is read as needed. No file is ever allowed to run code.

    Args:
        path: The store, file or folder. In a file, an entry or column named ``id`` gives the ids,
            and one of text, or with a name such as ``label`` or ``speaker``, is a label. Every
            other array is a layer, and a table's other columns form one.

    Returns:
        The layers, with any ids and labels.

    Raises:
        InputError: If the path is missing or holds no activations, if a file is damaged,
            ambiguous or holds pickled objects, or if a store is unfinished.

    Example:
        >>> import numpy as np
        >>> import repscope as rs
        >>> np.savez("features.npz", embedding=np.eye(3), ids=["a", "b", "c"], label=[0, 1, 1])
        >>> acts = rs.load("features.npz")
        >>> acts.layers, acts.ids, acts.labels["label"].tolist()
        (['embedding'], ['a', 'b', 'c'], [0, 1, 1])
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"There is no store, file or folder at {path}.")
    if is_store(path):
        return StoredActivations(path)
    if path.is_dir():
        files = [file for file in path.iterdir() if is_array_file(file) and not is_result(file)]
        files.sort(key=lambda file: natural_key(file.name))
        if not files:
            raise InputError(f"{path} is no store, and holds no {_KINDS} file. Capture one first.")
    elif is_array_file(path):
        files = [path]
    else:
        raise InputError(f"Cannot read activations from {path}. Use a store or a {_KINDS} file.")
    acts = assemble(files, path)
    acts.sources = tuple(dict.fromkeys(file.absolute() for file in (path, *files)))
    return acts


def as_activations(value: Any, name: str = "layer") -> Activations:
    """Activations from themselves, a path, a dict of arrays, a list of arrays or one array."""
    if isinstance(value, Activations):
        return value
    if isinstance(value, str | PathLike):
        return load(value)
    if isinstance(value, torch.nn.Module):
        raise InputError(
            "This takes activations, not a model. Call rs.capture(model, data) first, or for two "
            "models rs.compare_on_the_fly(a, b, data)."
        )
    # Names in an index are ids. Numbers there are usually left over from slicing or shuffling.
    named = isinstance(value, pd.DataFrame | pd.Series) and is_string_dtype(value.index)
    return Activations(_named(value, name), ids=value.index if named else None)


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and path.is_file() and not path.name.startswith(".")


def read_arrays(path: Path) -> Any:
    """The array, list or dict of arrays in a binary file."""
    try:
        if path.suffix.lower() == ".safetensors":
            tensors = safetensors.torch.load_file(path)
            return {name: tensors[name] for name in sorted(tensors, key=natural_key)}
        if path.suffix.lower() in (".pt", ".pth"):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=is_zipfile(path))
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return content
        with content:
            size = sum(member.file_size for member in content.zip.infolist())
            memory.require(size, f"Unpacking {path}", "Save each layer as a .npy file instead.")
            return dict(content)
    except InputError:
        raise
    except (*_UNREADABLE, UnpicklingError, BadZipFile, safetensors.SafetensorError) as error:
        raise InputError(
            f"Cannot read {path} ({type(error).__name__}). It is damaged, or holds pickled Python "
            "objects, which could run code and are never loaded. Save plain arrays instead."
        ) from error


def _named(value: Any, name: str) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    # A list of vectors is a list of rows. Only matrices make it a list of layers.
    if isinstance(value, list | tuple) and value and all(getattr(v, "ndim", 0) > 1 for v in value):
        return {f"{name}_{index}": item for index, item in enumerate(value)}
    return {name: value}


def assemble(files: Sequence[Path | Table], origin: Path) -> Activations:
    """Sort the contents of array files and tables into layers, labels and ids."""
    layers: dict[str, Any] = {}
    labels: dict[str, Any] = {}
    ids: list[Any] | None = None
    notes: list[str] = []
    for file in files:
        path = file.path if isinstance(file, Table) else file
        if path.suffix.lower() in _TABLES:
            entries = _table_entries(file if isinstance(file, Table) else open_table(file), notes)
        else:
            entries = _named(read_arrays(path), path.stem)
        for key, value in entries.items():
            name = str(key)
            if name.lower() in ID_COLUMNS and _is_column(value):
                found = [id_.decode() if isinstance(id_, bytes) else id_ for id_ in as_list(value)]
                if ids is not None and list(map(str, ids)) != list(map(str, found)):
                    raise InputError(f"The ids in {path} differ from those of the files before it.")
                ids = found
            elif _is_column(value) and (name.lower() in _LABEL_NAMES or _is_label(value)):
                labels[name] = value
            else:
                name = name if len(files) == 1 or name == path.stem else f"{path.stem}.{name}"
                if name in layers:
                    raise InputError(f"Two files in {origin} give a layer {name!r}. Remove one.")
                layers[name] = value
    if not layers:
        raise InputError(
            f"{origin} holds no activations, only the labels [{listing(labels)}]. If it is a "
            "model's input, name the model too."
        )
    return Activations(layers, labels or None, ids, meta={"source": origin.name, "notes": notes})


def _is_column(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(isinstance(item, str | int | float) for item in value)
    return getattr(value, "ndim", None) == 1


def _is_label(column: Any) -> bool:
    """Whether it is text, or a table's column that was kept out of its layer."""
    return isinstance(column, pd.Series) or isinstance(next(iter(column), None), str | bytes)


def _table_entries(table: Table, notes: list[str]) -> dict[str, Any]:
    """A table's columns of numbers as one layer, and its other columns as ids and labels."""
    path = table.path
    notes += table.notes
    ids = [name for name in (*ID_COLUMNS, *FILE_COLUMNS) if name in table.places][:1]
    labels = table.names if path.stem.lower() in ("metadata", "labels") else _LABEL_NAMES
    frame = table.read(table.names, labels=labels, text=ids)
    entries: dict[str, Any] = {"id": frame.pop(ids[0]).fillna("")} if ids else {}
    kept = [n for n, kind in frame.dtypes.items() if n in labels or kind.kind not in "biuf"]
    entries |= {name: frame[name] for name in kept}
    if len(kept) < frame.shape[1]:
        entries[path.stem] = frame.drop(columns=kept)
        if kept:
            notes.append(f"In {path.name}, these are labels, not features: {listing(kept)}.")
    return entries
