"""Gathers and sums over ``torch.distributed`` ranks, in which none waits for one that is gone.

A collective cannot be interrupted, and NCCL's outlives a dead peer. So ranks first meet through
the job's key-value store, where each can give up, and enter a collective only once all are there.
"""

import hashlib
import io
import json
import pickle
import socket
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist

from repscope.core import devices
from repscope.core.errors import InputError, RankError, UndefinedError
from repscope.data.readers.digest import feed
from repscope.distributed import heartbeat
from repscope.distributed.group import ALONE, ProcessGroup
from repscope.distributed.heartbeat import Heartbeat

T = TypeVar("T")

_USERS_ERRORS = {kind.__name__: kind for kind in (InputError, UndefinedError)}
_WAY_OUT = "Run the same command again, with any number of ranks: a capture to a store resumes."
# A group that outlived torch's own would keep the address of its store taken.
_groups: "weakref.WeakSet[dist.ProcessGroup]" = weakref.WeakSet()


class DistributedGroup(ProcessGroup):
    """All ranks of the default process group, for the length of one call.

    As a context manager, it listens for other ranks' failures, and tells them of this one's.

    Args:
        store: A part of the job's key-value store that no other call uses.
        insist: Whether ranks that describe different jobs are an error.
    """

    def __init__(self, store: "dist.Store", heartbeat: Heartbeat, insist: bool) -> None:
        super().__init__()
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self._store, self._heartbeat, self._insist = store, heartbeat, insist
        self._meetings = self._queues = 0
        self._failure: Exception | None = None
        self._device = devices.CPU
        self._shares, self._own_gpus = True, False

    def __enter__(self) -> Self:
        self._heartbeat.listener = self._listen
        return self

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        self._heartbeat.listener = None
        if error is not None:
            kind = next((name for name, k in _USERS_ERRORS.items() if isinstance(error, k)), "")
            told = f"Rank {self.rank} failed with {type(error).__name__}: {error}\n{_WAY_OUT}"
            with suppress(RuntimeError):
                self._report(kind, str(error) if kind else told)
            # Rank 0 may hold the store, which the others need a moment to read.
            if self.rank == 0 and self._shares:
                time.sleep(2 * heartbeat.BEAT)

    def agree(self, describe: Callable[[], Any], device: torch.device) -> ProcessGroup:
        self._device = device
        digest = hashlib.sha256(device.type.encode())
        feed(digest, job := describe())
        alike = len(set(self.gather(digest.hexdigest()))) == 1
        if self._insist and not alike:
            raise InputError(
                "The ranks were given different data, options, weights or buffers (such as batch "
                "norm's statistics). Give every rank the same model and all of the data; repscope "
                "divides it. To join rows that each rank has, use rs.gather."
            )
        self._shares = alike and job is not None
        if not self._shares:
            return ALONE
        for each in dict.fromkeys([devices.CPU, device]):
            # A GPU's index says nothing about which GPU it is, where each rank sees only its own.
            gpu = str(torch.cuda.get_device_properties(each).uuid) if each.type == "cuda" else ""
            found = self.gather(((socket.gethostname(), gpu), devices.budget(each)))
            users = Counter(place for place, _ in found)
            self.budgets[each.type] = min(free // users[place] for place, free in found)
            self._own_gpus = bool(gpu) and len(users) == self.size
        return self

    def gather(self, value: T) -> list[T]:
        found: list[Any] = [None] * self.size
        _Packer(packed := io.BytesIO()).dump(value)
        with self._collective() as group:
            dist.all_gather_object(found, packed.getvalue(), group)
        return [_Unpacker(each, self._device).load() for each in found]

    def sum(self, *tensors: torch.Tensor) -> None:
        # NCCL refuses ranks that share a GPU, so those sum on the CPU.
        direct = self._own_gpus and dist.is_nccl_available()
        with self._collective() as group:
            for tensor in tensors:
                staged = (tensor if direct else tensor.cpu()).contiguous()
                dist.all_reduce(staged, group=group)
                tensor.copy_(staged)

    def check(self) -> None:
        if self._failure is not None:
            raise self._failure

    def claims(self) -> Iterator[int]:
        self._queues += 1
        key, number = f"queue/{self._queues}", self.rank
        while True:
            yield number
            with self._connected():
                number = self.size - 1 + self._store.add(key, 1)

    def post(self, key: str, value: Any) -> None:
        """Leave JSON for another rank, without waiting for it."""
        with self._connected():
            self._store.set(f"post/{key}", json.dumps(value))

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
            self._store.add("met", 1)
        self.wait(lambda: self._arrivals() >= everyone)
        with self._connected():
            yield _private_group()

    def _arrivals(self) -> int:
        with self._connected():
            return self._store.add("met", 0)

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            lost = RankError(f"Rank {self.rank} lost touch with the others: {error}\n{_WAY_OUT}")
            raise self._failure or lost from error

    def _listen(self) -> None:
        try:
            with self._connected():
                if (dead := self._heartbeat.dead) is not None:
                    said = f"Rank {dead} has been silent for {heartbeat.SILENCE:g} s"
                    self._report("", f"{said}, and is taken for dead. {_WAY_OUT}")
                if failure := self._read("failure"):
                    self._failure = _USERS_ERRORS.get(failure[0], RankError)(failure[1])
        except RankError as error:
            self._failure = self._failure or error

    def _report(self, kind: str, message: str) -> None:
        self._store.compare_set("failure", "", json.dumps([kind, message]))

    def _read(self, key: str) -> Any:
        return json.loads(self._store.get(key)) if self._store.check([key]) else None


class _Packer(pickle.Pickler):
    """Plain pickle would put a tensor back on the sender's GPU, which may be another's here."""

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
