"""Samples in a folder: listed by its metadata file, sorted into classes, or just there."""

import os
import re
from dataclasses import replace
from pathlib import Path

from repscope.core.errors import InputError, counted, listing
from repscope.core.files import is_result
from repscope.core.text import natural_key
from repscope.data.readers import audio, images
from repscope.data.readers.records import file_value, is_media
from repscope.data.readers.samples import Sample, Samples
from repscope.data.readers.tabular import SUFFIXES, table_samples

_SPLITS = ("train", "training", "dev", "val", "valid", "validation", "test", "eval")
_LITTER = re.compile(r"\.|~\$|(__macosx|thumbs\.db|desktop\.ini)$", re.IGNORECASE)


def folder_samples(folder: Path, column: str | None) -> Samples:
    files = [name for name in _walk(folder) if not is_result(folder / name)]
    media = [name for name in files if is_media(name)]
    tables = [name for name in files if name.suffix.lower() in SUFFIXES]
    metadata = [name for name in tables if name.stem.lower() == "metadata"]
    metadata = [name for name in metadata if len(name.parts) == 1] or metadata
    if len({name.parent for name in metadata}) < len(metadata):
        found = listing(map(str, metadata))
        raise InputError(f"{folder} has several metadata files: {found}. Give the path of one.")
    if metadata:
        samples = _from_metadata(folder, metadata, column)
        used = {getattr(sample.value, "content", None) for sample in samples.read(0)}
        unused = [name for name in media if folder / name not in used]
        why = "the metadata does not list"
    elif len(tables) == 1 and not media and len(tables[0].parts) == 1:
        samples = table_samples(folder / tables[0], column)
        unused, why = [name for name in files if name not in tables], f"lie beside {tables[0]}"
    else:
        texts = [name for name in files if name.suffix.lower() == ".txt"]
        chosen = texts if len(texts) > 2 * len(media) else media
        samples = _from_files(folder, chosen, tables)
        unused, why = sorted(set(files) - set(chosen)), "are neither samples nor metadata.csv"
    notes = samples.notes
    if unused:
        examples = listing(map(str, unused), 3)
        notes += (f"Left out {counted(len(unused), 'file')} that {why}: {examples}.",)
    inputs = (folder, *samples.files, *(folder / name for name in media))
    return replace(samples, name=folder.resolve().name, files=inputs, notes=notes)


def _walk(folder: Path) -> list[Path]:
    """Files relative to the folder, in natural order, without what operating systems leave."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        seen.add(here.resolve())
        folders[:] = [f for f in folders if not (_LITTER.match(f) or (here / f).resolve() in seen)]
        found += [(here / name).relative_to(folder) for name in names if not _LITTER.match(name)]
    return sorted(found, key=lambda name: (natural_key(name.as_posix()), name))


def _from_metadata(folder: Path, metadata: list[Path], column: str | None) -> Samples:
    parts = {name.parent.as_posix(): table_samples(folder / name, column) for name in metadata}
    if "." in parts:  # the folder's own
        return parts["."]
    samples = [
        Sample(f"{place}/{sample.id}", sample.value, {"split": place, **sample.labels})
        for place, part in parts.items()
        for sample in part.read(0)
    ]
    # A column that is text in one file, for its leading zeros, is text in all.
    texts = {name for s in samples for name, value in s.labels.items() if isinstance(value, str)}
    for labels in (sample.labels for sample in samples):
        labels |= {n: str(v) for n, v in labels.items() if n in texts and v is not None}
    notes = tuple(note for part in parts.values() for note in part.notes)
    return Samples.of(samples, files=tuple(folder / name for name in metadata), notes=notes)


def _from_files(folder: Path, names: list[Path], tables: list[Path]) -> Samples:
    if tables and not any(map(is_media, names)):
        raise InputError(f"{folder} holds {listing(map(str, tables))}. Give the path of one table.")
    if not names:
        raise InputError(f"{folder} holds no audio, images, .txt files or table. Check the path.")
    sounds = [name for name in names if name.suffix.lower() in audio.SUFFIXES]
    pictures = [name for name in names if name.suffix.lower() in images.SUFFIXES]
    if sounds and pictures:
        raise InputError(
            f"{folder} holds both audio ({sounds[0]}) and images ({pictures[0]}). Move one kind "
            "out, or list the files to use in a metadata.csv."
        )
    samples = [Sample(name.as_posix(), file_value(folder / name), _labels(name)) for name in names]
    return Samples.of(samples)


def _labels(name: Path) -> dict[str, str]:
    """``train/cat/1.png`` has the split "train" and the label "cat"."""
    *folders, _ = name.parts
    labels = {"split": folders.pop(0)} if len(folders) > 1 and folders[0].lower() in _SPLITS else {}
    return labels | ({"label": "/".join(folders)} if folders else {})
