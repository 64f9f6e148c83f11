"""When a checkpoint may be resumed, and when it may be replaced."""

from pathlib import Path
from typing import Any

from repscope.core.errors import InputError
from repscope.core.jsonable import plain
from repscope.train.infomax.files import Saved
from repscope.train.infomax.loop import Loop

_WAY_OUT = "Choose another place, or start afresh with overwrite=True (--overwrite)."


class Checkpoint:
    """One file, replaced atomically as a run goes on."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file: {path / 'checkpoint.safetensors'}.")
        self.path = path
        self._earlier = Saved.read(path) if path.exists() and not overwrite else None

    def begin(self, loop: Loop, record: dict[str, Any]) -> None:
        """Resume what the file holds. Without one, write it, so a bad place is found at once."""
        saved, self._earlier = self._earlier, None
        if saved is None:
            self.write(loop.snapshot(record), loop)
            return
        self._check(saved, plain(record), loop)
        loop.resume(saved)
        loop.last_good = self.path, loop.step

    def write(self, snapshot: Saved, loop: Loop) -> None:
        snapshot.write(self.path)
        loop.last_good = self.path, loop.step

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
        if changed:
            raise InputError(f"{self.path} is from another run: {'; '.join(changed)}. {_WAY_OUT}")
        if (done := len(saved.parts["history"]["losses"])) > loop.total:
            raise InputError(
                f"{self.path} is already at step {done:,}, past the {loop.total:,} asked "
                f"for. Ask for more epochs. {_WAY_OUT}"
            )
