"""Finding out whether the other ranks of a ``torch.distributed`` job are making this call too.

Scripts often measure on rank 0 alone, so a call cannot simply wait for the others.
"""

import math
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
import torch.distributed as dist

from repscope.core.errors import RankError, calling_line
from repscope.distributed.collectives import DistributedGroup, polls
from repscope.distributed.group import ALONE, ProcessGroup, working_in
from repscope.distributed.heartbeat import Heartbeat, beating, job_store

# How many seconds a call waits for the other ranks before it runs alone.
GRACE = 15.0
# With fewer numbers than this, the work is done sooner than it is shared.
_WORTH_SHARING = 2**22

_wanted: ContextVar[bool | None] = ContextVar("share_work", default=None)
_in_a_call = threading.Lock()
_lone_lines: set[tuple[str, int]] = set()


@contextmanager
def share_work(wanted: bool = True) -> Iterator[None]:
    """Say whether every rank of a ``torch.distributed`` job makes the calls inside this block.

    Outside such a block, a call waits 15 seconds for the other ranks, and then runs alone.

    Args:
        wanted: With True, a call waits for all ranks. With False, it runs on this rank alone.

    Returns:
        A context manager. Without a job of several ranks, it does nothing.

    Raises:
        InputError: From a call inside the block, if the ranks give it different arguments.
        RankError: From such a call, if a rank has died or does not make it.
    """
    token = _wanted.set(wanted)
    try:
        with beating() if wanted and in_a_job() else nullcontext():
            yield
    finally:
        _wanted.reset(token)


@contextmanager
def launched() -> Iterator[None]:
    """Join the job that ``torchrun`` started, on this rank's own GPU, and share every call.

    It is for a script that makes no process group of its own.

    Returns:
        A context manager, at whose end the process group is destroyed.

    Raises:
        ValueError: If ``torchrun``'s environment variables are not set.
    """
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
def shared(
    call: str, describe: Callable[[], Any] | None, device: torch.device, numbers: float = math.inf
) -> Iterator[dict[str, int]]:
    """Share the work in this block with the ranks that ``describe`` the same job.

    Yields what the result's ``meta`` should say about them. With no description, the work
    is this rank's own.
    """
    if describe is None:
        with working_in(ALONE):
            yield {}
        return
    with roll_call(call, numbers) as present, working_in(group := present.agree(describe, device)):
        yield group.record


@contextmanager
def roll_call(call: str, numbers: float = math.inf) -> Iterator[ProcessGroup]:
    """The ranks that are making a call of this name, on that many numbers.

    They must ``agree`` on the job before they share it. A call made inside another runs alone.
    """
    wanted = _wanted.get()
    tries = in_a_job() and (numbers >= _WORTH_SHARING if wanted is None else wanted)
    with ExitStack() as stack:
        group = ALONE
        if tries and _in_a_call.acquire(blocking=False):
            stack.callback(_in_a_call.release)
            heartbeat = stack.enter_context(beating())
            if (store := _wait_for_all(call, heartbeat, insist=bool(wanted))) is not None:
                group = stack.enter_context(DistributedGroup(store, heartbeat, bool(wanted)))
        yield group


def _wait_for_all(call: str, heartbeat: Heartbeat, insist: bool) -> "dist.Store | None":
    """A part of the job's store for this call alone, or None if some rank does not come."""
    line = calling_line()
    if line in _lone_lines and not insist:
        return None
    patience = job_store().underlying_store.timeout.total_seconds() if insist else GRACE  # type: ignore[attr-defined]
    try:
        store = _join_round(dist.PrefixStore(f"{call}/{insist}", job_store()), heartbeat, patience)
    except dist.DistError:  # the rank that kept the store has ended
        store = None
    if store is None:
        missed = f"Not every rank called {call}"
        if insist:
            raise RankError(f"{missed}. One has died or ended, or does not make this call.")
        _lone_lines.add(line)
        advice = "Put it under rs.share_work(False) not to wait, or (True) to wait for them all."
        message = f"{missed} within {patience:g} s, so this line runs on each rank alone. {advice}"
        warnings.warn_explicit(message, RuntimeWarning, *line)
    return store


def _join_round(rounds: "dist.Store", heartbeat: Heartbeat, patience: float) -> "dist.Store | None":
    """Join the round that is open. The first verdict written for it holds for all who joined."""
    number = rounds.add("closed", 0)
    store = dist.PrefixStore(str(number), rounds)
    store.add("arrived", 1)
    for waited in polls():
        complete = store.add("arrived", 0) == dist.get_world_size()
        if complete or heartbeat.dead is not None or waited > patience or store.check(["verdict"]):
            break
    verdict = store.compare_set("verdict", "", "together" if complete else "alone")
    rounds.compare_set("closed", str(number), str(number + 1))
    return store if verdict == b"together" else None
