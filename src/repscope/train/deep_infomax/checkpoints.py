"""When a checkpoint may be resumed, and when it may be replaced."""

import hashlib
import warnings
from collections.abc import Iterable
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import Any

from repscope.core.errors import InputError, check_count
from repscope.core.jsonable import plain
from repscope.core.weight_files import Tensors
from repscope.data.outputs import check_output
from repscope.data.readers.digest import feed
from repscope.train.deep_infomax.files import Saved
from repscope.train.deep_infomax.loop import Loop

_WAY_OUT = "Choose another place, or start afresh with overwrite=True (--overwrite)."


class Checkpoints:
    """One file, replaced atomically as a run goes on. Given no path, nothing is written."""

    def __init__(
        self, path: str | PathLike[str] | None, every: int | None, overwrite: bool
    ) -> None:
        self.path, self._every = None if path is None else Path(path).expanduser(), every
        if every is not None:
            check_count("checkpoint_every", every)
            if self.path is None:
                raise InputError("checkpoint_every needs a file to write to. Give checkpoint=.")
        if self.path and self.path.is_dir():
            example = self.path / "checkpoint.safetensors"
            raise InputError(f"{self.path} is a folder. Name a file, such as {example}.")
        self._earlier = None
        if self.path and self.path.exists() and not overwrite:
            self._earlier = Saved.read(self.path)

    def begin(self, loop: Loop, record: dict[str, Any], sources: Iterable[Path]) -> None:
        """Resume what the file holds. Without one, write it, so a bad place is found at once."""
        saved, self._earlier, self._record = self._earlier, None, record
        if self.path and saved:
            self._check(saved, plain(record), loop)
            start, record["start"] = record["start"], saved.record.get("start")
            if start and start not in (record["start"], checksum(saved.parts.get("encoder", {}))):
                warnings.warn(
                    f"Resuming {self.path} at step {len(saved.parts['history']['losses']):,}: its "
                    "weights replace those that this encoder came with. To train from those "
                    "instead, choose another place or pass overwrite=True (--overwrite).",
                    stacklevel=3,
                )
            loop.resume(saved)
            loop.last_good = self.path, loop.step
        elif self.path:
            check_output(self.path, sources, formats=False)
            self.write(loop)

    def pass_step(self, loop: Loop) -> None:
        is_due = loop.step % (self._every or loop.per_epoch) == 0
        if self.path and is_due and loop.step < loop.total:
            self.write(loop)

    def write(self, loop: Loop) -> Saved:
        snapshot = loop.snapshot(self._record)
        if self.path:
            snapshot.write(self.path)
            loop.last_good = self.path, loop.step
        return snapshot

    def _check(self, saved: Saved, record: dict[str, Any], loop: Loop) -> None:
        if "resume" not in saved.record:
            raise InputError(f"{self.path} is a saved model, which cannot be resumed. {_WAY_OUT}")
        then, now = (side["design"] | side["schedule"] for side in (saved.record, record))
        changed = [
            f"{name} was {then[name]!r} and is now {now[name]!r}"
            for name in then
            if name != "epochs" and then[name] != now[name]
        ]
        if not changed and saved.record["digest"] != record["digest"]:
            changed.append("the data differs")
        if saved.parts["spare"].keys() != loop.average.spare.keys():
            changed.append("other parameters are being trained")
        if not changed and (difference := _other_encoder(saved, record, loop)):
            changed.append(f"the encoder differs ({difference})")
        if changed:
            raise InputError(f"{self.path} is from another run: {'; '.join(changed)}. {_WAY_OUT}")
        if (done := len(saved.parts["history"]["losses"])) > loop.total:
            raise InputError(
                f"{self.path} is already at step {done:,}, past the {loop.total:,} asked "
                f"for. Ask for more epochs. {_WAY_OUT}"
            )


def checksum(weights: Tensors) -> str:
    digest = hashlib.sha256()
    feed(digest, sorted(weights.items()))
    return digest.hexdigest()


def _other_encoder(saved: Saved, record: dict[str, Any], loop: Loop) -> str | None:
    """How it differs from the saved run's. Older files do not record their architecture."""
    then, now = saved.record.get("architecture"), record["architecture"]
    if then == now:
        return None
    if any(saved.record[key] != record[key] for key in ("objective_shape", "squashed")):
        return "its features or its code have another shape or range"
    error = loop.replay_error(saved)
    if then is None and error is not None:
        return "the same weights now give another loss" if error > 1e-4 else None
    if then is None:
        then, now = [saved.record["run"]["model"]], [record["run"]["model"]]
    elif error is not None and error < 1e-6:  # the same function, written in another way
        return None
    pairs = zip_longest(then, now or (), fillvalue="nothing")
    return next((f"{old} is now {new}" for old, new in pairs if old != new), None)
