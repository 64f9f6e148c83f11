"""What commands print. Tables go to standard output; everything else to standard error."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

import repscope as rs
from repscope.cli.launching import leads
from repscope.core.files import check_writable
from repscope.core.text import printable


def say(message: str) -> None:
    if leads():
        complain(message)


def complain(message: str) -> None:
    """Any rank may be the only one to meet an error, and the launcher may stop the others."""
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def check_before_work(
    out: Path | None,
    inputs: Iterable[str | Path | None],
    column: str | None = None,
    root: Path | None = None,
    formats: bool = True,
) -> None:
    """Refuse a bad ``-o`` now, not after the model has run."""
    if out is None:
        return
    if leads():
        check_writable(out.expanduser())
    paths = [Path(name).expanduser() for name in inputs if name]
    # Imported here, since --help must not wait for torch.
    outputs = import_module("repscope.data.outputs")
    outputs.check_inputs(out.expanduser(), paths, formats, column, root and root.expanduser())


def deliver(report: rs.Report, out: Path | None) -> None:
    if not leads():
        return
    if out is not None:
        report.save(out)
    print(report)
    say("")
    for finding in report.findings:
        say(printable(finding))
    for note in report.notes:
        say(f"Note: {printable(note)}")
    if out is not None:
        say(f"Wrote {out}")
