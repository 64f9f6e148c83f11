"""Finding out whether the other ranks of a ``torch.distributed`` job are making this call too.

Scripts often measure on rank 0 alone, so a call cannot simply wait for the others.
"""

import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist

from repscope.core.errors import RankError
from repscope.distributed import ranks
from repscope.distributed.group import ALONE, Team
from repscope.distributed.ranks import Ranks, polls

# How many seconds a call waits for the other ranks before it runs alone.
GRACE = 15.0
# With fewer numbers than this, the work is done sooner than it is shared.
_WORTH_SHARING = 2**22
_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"

_wanted: ContextVar[bool | None] = ContextVar("share_work", default=None)
_in_a_call = threading.Lock()
_lone_lines: set[tuple[str, int]] = set()


@contextmanager
def share_work(wanted: bool = True) -> Iterator[None]:
    """Say whether every rank makes the calls inside this block.

    With True, a call waits for all ranks, and it is an error if their arguments differ. With False,
    it runs on this rank alone. Outside such a block, it waits 15 seconds and then runs alone.
    """
    outermost = wanted and not _wanted.get() and in_a_job()
    token = _wanted.set(wanted)
    try:
        with _pulsing() if outermost else nullcontext():
            yield
    finally:
        _wanted.reset(token)


@contextmanager
def launched() -> Iterator[None]:
    """Join the job that ``torchrun`` started, on this rank's own GPU, and share every call."""
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    # The default group only holds the key-value store. GPUs are summed in a group of our own.
    store, rank, size = next(dist.rendezvous("env://"))
    # After a restart, torchrun's store still has the addresses of the ranks before.
    attempt = dist.PrefixStore(f"attempt {os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)
    dist.init_process_group("gloo", store=attempt, rank=rank, world_size=size)
    try:
        with share_work():
            yield
    finally:
        dist.destroy_process_group()


def in_a_job() -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


@contextmanager
def teaming(call: str, numbers: float = float("inf")) -> Iterator[Team]:
    """The ranks that are making a call of this name, on that many numbers.

    Use ``agreeing`` before sharing any work. A call made inside another runs alone.
    """
    wanted = _wanted.get()
    tries = in_a_job() and (numbers >= _WORTH_SHARING if wanted is None else wanted)
    if not (tries and _in_a_call.acquire(blocking=False)):
        yield ALONE
        return
    try:
        if (board := _meet(call, insist=bool(wanted))) is None:
            yield ALONE
        else:
            with Ranks(board, insist=bool(wanted)).watching() as team:
                yield team
    finally:
        _in_a_call.release()


def _store() -> Any:
    return dist.PrefixStore("repscope", dist.group.WORLD.get_group_store())  # type: ignore[union-attr]


@contextmanager
def _pulsing() -> Iterator[None]:
    """Count up between calls too. An odd count that stands still is that of a rank that died."""
    store, key, stop = _store(), f"pulse/{dist.get_rank()}", threading.Event()

    def pulse() -> None:
        with suppress(dist.DistError):
            store.add(key, 1)
            while not stop.wait(ranks.BEAT):
                store.add(key, 2)
            store.add(key, 1)

    (thread := threading.Thread(target=pulse, daemon=True)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join(ranks.BEAT)


def _meet(call: str, insist: bool) -> "dist.Store | None":
    caller = _caller()
    line = caller.f_code.co_filename, caller.f_lineno
    if line in _lone_lines and not insist:
        return None
    store = _store()
    patience = store.underlying_store.timeout.total_seconds() if insist else GRACE
    try:
        board = _attend(dist.PrefixStore(f"{call}/{insist}", store), patience)
    except dist.DistError:  # the rank that kept the store has ended
        board = None
    if board is None:
        missed = f"Not every rank called {call}"
        if insist:
            raise RankError(f"{missed}. One has died or ended, or does not make this call.")
        _lone_lines.add(line)
        advice = "Put it under rs.share_work(False) not to wait, or (True) to wait for them all."
        message = f"{missed} within {patience:g} s, so this line runs on each rank alone. {advice}"
        warnings.warn_explicit(message, RuntimeWarning, *line)
    return board


def _attend(store: "dist.Store", patience: float) -> "dist.Store | None":
    """Join the round that is open. The first verdict written for it holds for all who joined."""
    number = store.add("closed", 0)
    board = dist.PrefixStore(str(number), store)
    board.add("arrived", 1)
    pulses, neighbour = _store(), f"pulse/{(dist.get_rank() + 1) % dist.get_world_size()}"
    pulse, since = 0, 0.0
    for waited in polls():
        heard = pulses.add(neighbour, 0)
        pulse, since = heard, since if heard == pulse else waited
        died = pulse % 2 and waited - since > ranks.SILENCE
        complete = board.add("arrived", 0) == dist.get_world_size()
        if complete or died or waited > patience or board.check(["verdict"]):
            break
    verdict = board.compare_set("verdict", "", "together" if complete else "alone")
    store.compare_set("closed", str(number), str(number + 1))
    return board if verdict == b"together" else None


def _caller() -> FrameType:
    """The innermost frame that is the user's."""
    frame = sys._getframe()
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_PACKAGE)
        or frame.f_globals.get("__name__") == "contextlib"
    ):
        frame = frame.f_back
    return frame
