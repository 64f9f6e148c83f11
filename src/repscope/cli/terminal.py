"""What commands print. Tables go to standard output; everything else to standard error."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path

import repscope as rs
from repscope.cli.launching import leads
from repscope.core.files import check_output
from repscope.core.text import printable


def say(message: str) -> None:
    if leads():
        complain(message)


def complain(message: str) -> None:
    """Any rank may be the only one to meet an error, and the launcher may stop the others."""
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def check_before_work(out: Path | None, inputs: Iterable[str | Path | None]) -> None:
    """Refuse a bad ``-o`` now, not after the model has run."""
    if out is not None:
        check_output(out, [Path(name) for name in inputs if name])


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
