"""A team of several ``torch.distributed`` ranks, in which no rank waits for one that is gone.

A collective cannot be interrupted, and NCCL's outlives a dead peer. So ranks first meet through
the job's key-value store, where each can give up, and enter a collective only once all are there.
"""

import hashlib
import io
import json
import pickle
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from repscope.core import devices
from repscope.core.errors import InputError, RankError, UndefinedError
from repscope.data.readers.digest import feed
from repscope.distributed.group import ALONE, Team

T = TypeVar("T")

# A rank that has not been heard from for this many seconds is taken for dead.
SILENCE = 30.0
BEAT = 0.5
_USERS_ERRORS = {kind.__name__: kind for kind in (InputError, UndefinedError)}
_WAY_OUT = "Run the same command again, with any number of ranks: a capture to a store resumes."
# A group that outlived torch's own would keep the address of its store taken.
_groups: "weakref.WeakSet[dist.ProcessGroup]" = weakref.WeakSet()


class Ranks(Team):
    """All ranks of the default process group, for the length of one call.

    Args:
        board: A corner of the job's key-value store that no other call uses.
        insist: Whether ranks that describe different jobs are an error.
    """

    def __init__(self, board: "dist.Store", insist: bool) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self._board, self._insist = board, insist
        self._meetings = self._queues = 0
        self._failure: Exception | None = None
        self._budgets: dict[str, int] = {}
        self._device = torch.device("cpu")
        self._shares = True
        self._own_gpus: bool | None = None

    @contextmanager
    def watching(self) -> Iterator["Ranks"]:
        """Listen for other ranks' failures, and tell them of this one's."""
        stop = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(stop,), daemon=True)
        watcher.start()
        try:
            yield self
        except BaseException as error:
            kind = next((name for name, k in _USERS_ERRORS.items() if isinstance(error, k)), "")
            told = f"Rank {self.rank} failed with {type(error).__name__}: {error}\n{_WAY_OUT}"
            with suppress(RuntimeError):
                self._report(kind, str(error) if kind else told)
            # Rank 0 may hold the store, which the others need a moment to read.
            if self.rank == 0 and self._shares:
                time.sleep(2 * BEAT)
            raise
        finally:
            stop.set()
            watcher.join(BEAT)

    def agreeing(self, describe: Callable[[], Any], device: torch.device) -> Team:
        self._device = device
        digest = hashlib.sha256(device.type.encode())
        feed(digest, job := describe())
        if len(set(self.gather(digest.hexdigest()))) == 1:
            self._shares = job is not None
            return self if self._shares else ALONE
        if self._insist:
            raise InputError(
                "The ranks were given different data, options, weights or buffers (such as batch "
                "norm's statistics). Give every rank the same model and all of the data; repscope "
                "divides it. To join rows that each rank has, use rs.gather."
            )
        self._shares = False
        return ALONE

    def gather(self, value: T) -> list[T]:
        found: list[Any] = [None] * self.size
        _Packer(packed := io.BytesIO()).dump(value)
        with self._collective() as group:
            dist.all_gather_object(found, packed.getvalue(), group)
        return [_Unpacker(each, self._device).load() for each in found]

    def sum(self, *tensors: torch.Tensor) -> None:
        direct = not any(t.is_cuda for t in tensors) or self._has_own_gpu(tensors[0].device)
        with self._collective() as group:
            for tensor in tensors:
                staged = tensor.contiguous() if direct else tensor.cpu()
                dist.all_reduce(staged, group=group)
                tensor.copy_(staged)

    def budget(self, device: torch.device) -> int:
        if device.type not in self._budgets:
            found = self.gather(((socket.gethostname(), str(device)), devices.budget(device)))
            places = [place for place, _ in found]
            self._budgets[device.type] = min(free // places.count(place) for place, free in found)
        return self._budgets[device.type]

    def check(self) -> None:
        if self._failure is not None:
            raise self._failure

    def claims(self) -> Iterator[int]:
        self._queues += 1
        key, number = f"queue/{self._queues}", self.rank
        while True:
            yield number
            with self._connected():
                number = self.size - 1 + self._board.add(key, 1)

    def post(self, key: str, value: Any) -> None:
        """Leave JSON for another rank, without waiting for it."""
        with self._connected():
            self._board.set(f"post/{key}", json.dumps(value))

    def take(self, key: str) -> Any:
        """What was posted under this key, or None if nothing has been yet."""
        with self._connected():
            return self._read(f"post/{key}")

    def wait(self, until: Callable[[], bool]) -> None:
        for _ in polls():
            if until():
                return
            self.check()

    @contextmanager
    def _collective(self) -> Iterator["dist.ProcessGroup"]:
        self._meetings += 1
        everyone = self._meetings * self.size
        with self._connected():
            self._board.add("met", 1)
        self.wait(lambda: self._arrivals() >= everyone)
        with self._connected():
            yield _private_group()

    def _arrivals(self) -> int:
        with self._connected():
            return self._board.add("met", 0)

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            lost = RankError(f"Rank {self.rank} lost touch with the others: {error}\n{_WAY_OUT}")
            raise self._failure or lost from error

    def _has_own_gpu(self, device: torch.device) -> bool:
        """NCCL refuses ranks that share a GPU, so those sum on the CPU."""
        if self._own_gpus is None:
            gpus = self.gather(str(torch.cuda.get_device_properties(device).uuid))
            self._own_gpus = dist.is_nccl_available() and len(set(gpus)) == self.size
        return self._own_gpus

    def _watch(self, stop: threading.Event) -> None:
        """Each rank listens to the next one's heartbeat, so the store's load grows only as they."""
        neighbour = (self.rank + 1) % self.size
        beats, missed = 0, 0
        try:
            with self._connected():
                while not stop.wait(BEAT) and self._failure is None:
                    self._board.add(f"beat/{self.rank}", 1)
                    heard = self._board.add(f"beat/{neighbour}", 0)
                    # Counting beats, not seconds, forgives a pause of the whole job.
                    beats, missed = heard, (missed + 1) * (heard == beats)
                    if missed * BEAT > SILENCE:
                        said = f"Rank {neighbour} has been silent for {SILENCE:g} s, and is taken"
                        self._report("", f"{said} for dead. {_WAY_OUT}")
                    if failure := self._read("failure"):
                        self._failure = _USERS_ERRORS.get(failure[0], RankError)(failure[1])
        except RankError as error:
            self._failure = error

    def _report(self, kind: str, message: str) -> None:
        self._board.compare_set("failure", "", json.dumps([kind, message]))

    def _read(self, key: str) -> Any:
        return json.loads(self._board.get(key)) if self._board.check([key]) else None


class _Packer(pickle.Pickler):
    """Plain pickle would put a tensor back on the sender's card, which may be another's here."""

    def persistent_id(self, value: Any) -> torch.Tensor | None:
        return value.cpu() if isinstance(value, torch.Tensor) and value.is_cuda else None


class _Unpacker(pickle.Unpickler):
    def __init__(self, packed: bytes, device: torch.device) -> None:
        super().__init__(io.BytesIO(packed))
        self._device = device

    def persistent_load(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self._device)


def polls() -> Iterator[float]:
    """The seconds waited so far, at intervals that grow from almost none to a twentieth."""
    start = time.monotonic()
    while True:
        yield (waited := time.monotonic() - start)
        time.sleep(min(0.05, 2e-4 + waited / 20))


def _private_group() -> "dist.ProcessGroup":
    """Our own group keeps our collectives out of the order of the user's, and always has gloo."""
    for group in _groups:
        with suppress(ValueError):  # it was destroyed with the user's
            dist.get_backend(group)
            return group
    with_gpus = torch.cuda.is_available() and dist.is_nccl_available()
    group = dist.new_group(backend="cpu:gloo,cuda:nccl" if with_gpus else "gloo")
    _groups.add(group)
    return group
