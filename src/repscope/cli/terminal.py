"""What commands print. Tables go to standard output; everything else to standard error."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path

import repscope as rs
from repscope.core.files import check_output
from repscope.core.text import printable


def say(message: str) -> None:
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def check_before_work(out: Path | None, inputs: Iterable[str | Path | None]) -> None:
    """Refuse a bad ``-o`` now, not after the model has run."""
    if out is not None:
        check_output(out, [Path(name) for name in inputs if name])


def deliver(report: rs.Report, out: Path | None) -> None:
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
