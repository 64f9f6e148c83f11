"""Running a command as one rank of a job. Rank 0 does the talking, and writes the result."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from contextvars import ContextVar
from pathlib import Path

import repscope as rs

_SHARED_COMMANDS = ("capture", "compare", "inspect", "probe", "reliance", "mi")
_follows: ContextVar[bool] = ContextVar("follows", default=False)


def leads() -> bool:
    return not _follows.get()


@contextmanager
def as_a_rank() -> Iterator[None]:
    """Join the job if ``torchrun``'s variables describe one. Other commands run on rank 0 alone."""
    if "RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    shared = sys.argv[1:2] in [[name] for name in _SHARED_COMMANDS]
    with ExitStack() as stack:
        if int(os.environ["RANK"]):
            if not shared:
                sys.exit()
            _follows.set(True)
            stack.enter_context(redirect_stdout(stack.enter_context(Path(os.devnull).open("w"))))
        if shared:
            stack.enter_context(rs.launched())
        yield
