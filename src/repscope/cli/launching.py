"""Running a command as one rank of a job. Rank 0 does the talking, and writes the result."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from contextvars import ContextVar
from pathlib import Path

import psutil

import repscope as rs

_SHARED_COMMANDS = ("capture", "compare", "inspect", "probe", "reliance", "mi")
_IDENTITY = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID")
_follows: ContextVar[bool] = ContextVar("follows", default=False)


def leads() -> bool:
    return not _follows.get()


@contextmanager
def as_a_rank() -> Iterator[None]:
    """Join the job if ``torchrun``'s variables describe one. Other commands run on rank 0 alone."""
    if "RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1 or _run_by_a_rank():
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


def _run_by_a_rank() -> bool:
    """Whether the variables are only inherited, from a Python program that is the rank itself."""
    with suppress(psutil.Error):
        for parent in psutil.Process().parents():
            if any(parent.environ().get(name) != os.environ.get(name) for name in _IDENTITY):
                break
            if Path(parent.exe()).name.startswith("python"):
                return True
    return False
