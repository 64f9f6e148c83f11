"""Keeping what is saved off the input, and out of the next run's."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from repscope.core.errors import InputError
from repscope.core.files import FORMATS, MANIFEST, is_result
from repscope.data.readers.opening import data_files
from repscope.data.readers.records import is_media
from repscope.data.store.manifest import Manifest, is_store, recorded_sources
from repscope.data.store.reader import Shards


def check_output(path: Path, sources: Iterable[Path], formats: bool = True) -> None:
    """Refuse a file that has no known format, would destroy an input, or would become one."""
    suffix = path.suffix.lower()
    if formats and suffix not in FORMATS:
        raise InputError(
            f"Cannot tell which format to write from the name {path.name!r}. "
            f"End it in one of {', '.join(FORMATS)}."
        )
    exists, target = path.exists(), path.resolve()
    if not exists and suffix != ".csv":
        return
    named_so = target.name == MANIFEST or (target.match("shard-*") and suffix != ".csv")
    if exists and named_so and is_store(target.parent) and not is_result(path):
        raise InputError(f"{path} is part of a store. Choose another name for the result.")
    places = target, path.parent.resolve() / path.name
    # A page is never read as data, so an earlier report in a data folder may be replaced.
    foreign = exists and suffix != ".html" and not is_result(path)
    given = dict.fromkeys(sources)
    for source in _behind(given, path):
        inside = source.is_dir() and any(p.is_relative_to(source.resolve()) for p in places)
        read = inside and suffix == ".csv" and _would_read(source, path)
        # Not every result's CSV can be told, so behind a store only one that is read is kept.
        kept = inside and foreign and (suffix != ".csv" or source in given or read)
        if kept or (exists and source.exists() and path.samefile(source)):
            raise InputError(f"{path} is part of the input. Choose another name for the result.")
        if read:
            raise InputError(
                f"{path} would be read as data the next time that {source} is. Save it elsewhere."
            )


def check_inputs(
    path: Path, inputs: Iterable[Path], formats: bool, column: str | None, root: Path | None
) -> None:
    """The same before any work, for inputs as a user names them."""
    files = (file for each in inputs for file in data_files(each, column, root))
    check_output(path, files, formats)


def _would_read(folder: Path, table: Path) -> bool:
    if is_store(folder) or (folder / "config.json").exists():
        return False
    at_top = table.parent.resolve() == folder.resolve()
    is_metadata = table.stem.lower() == "metadata"
    return is_metadata or (at_top and not any(map(is_media, folder.rglob("*"))))


def _behind(sources: Iterable[Path], path: Path) -> Iterator[Path]:
    """The sources, and what each store among them was made from."""
    for source in sources:
        yield source
        if source.is_dir() and is_store(source):
            yield from (recorded := recorded_sources(source))
            if not any(file.exists() and not is_store(file) for file in recorded):
                with suppress(InputError):  # a damaged store is reported when it is opened
                    yield from _by_name(source, path)


def _by_name(store: Path, path: Path) -> Iterator[Path]:
    """Where the data has moved or was never recorded, its name and the ids are all that tell."""
    manifest = Manifest.read(store)
    name = manifest.meta.get("data") or manifest.meta.get("source")
    spellings = path.absolute(), path.resolve()
    near = {Path.cwd(), *store.resolve().parents, *(p for each in spellings for p in each.parents)}
    for folder in near if name else ():
        if (found := folder / str(name)).exists():
            yield from data_files(found)
    if is_media(path) or is_media(path.resolve()):
        ids = (str(id_) for id_, _ in Shards(store, manifest).runs())
        endings = tuple("/" + id_.rpartition("../")[2].lstrip("/") for id_ in ids)
        yield from (each for each in spellings if each.as_posix().endswith(endings))
