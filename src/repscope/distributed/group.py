"""The processes that share the present call. Outside a shared call, that is one process.

An analysis needs only ``map_shared``, ``divide`` and ``memory_budget``. The engine and capture also
split rows among the ranks and sum what they find, through ``current_group()``.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from itertools import chain, count
from typing import Any, TypeVar

import torch

from repscope.core import devices
from repscope.core.progress import track

T = TypeVar("T")
U = TypeVar("U")


class ProcessGroup:
    """A group of one process. ``DistributedGroup`` is the same for several.

    Every rank must reach ``agree``, ``gather`` and ``sum`` in the same order.

    Args:
        budgets: By device type, the bytes that every rank can spare, if ranks have agreed on them.
    """

    rank = 0
    size = 1

    def __init__(self, budgets: Mapping[str, int] | None = None) -> None:
        self.budgets = dict(budgets or {})

    @property
    def record(self) -> dict[str, int]:
        """What a result's ``meta`` says about the group."""
        return {"ranks": self.size} if self.size > 1 else {}

    def agree(self, describe: Callable[[], Any], device: torch.device) -> "ProcessGroup":
        """This group if all its ranks describe the same job, and otherwise a group of one.

        None describes a job that cannot be shared.
        """
        return self

    def gather(self, value: T) -> list[T]:
        """Each rank's value, in rank order. Tensors from a GPU arrive on the job's device."""
        return [value]

    def sum(self, *tensors: torch.Tensor) -> None:
        """Replace each tensor with its sum over the ranks."""

    def check(self) -> None:
        """Raise if another rank has failed. Long loops call this."""

    def claims(self) -> Iterator[int]:
        """Ascending task numbers, each of which goes to whichever rank is free first."""
        return count()

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This rank's run of the items. Runs differ in length by one at most, and may be empty."""
        start, stop = (len(items) * rank // self.size for rank in (self.rank, self.rank + 1))
        return items[start:stop]


ALONE = ProcessGroup()
# A new thread starts with the default, so the cores' workers never enter a collective.
_current = ContextVar("process group", default=ALONE)
current_group = _current.get


@contextmanager
def working_in(group: ProcessGroup) -> Iterator[None]:
    token = _current.set(group)
    try:
        yield
    finally:
        _current.reset(token)


def alone() -> AbstractContextManager[None]:
    """For work that the other ranks do not do in step with this one."""
    return working_in(ProcessGroup(current_group().budgets))


def memory_budget(device: torch.device) -> int:
    """The bytes that one step may hold. Ranks have one figure, so that all make the same plan."""
    agreed = current_group().budgets
    return agreed[device.type] if device.type in agreed else devices.budget(device)


def divide(work: Callable[[Sequence[T]], Iterable[U]], items: Sequence[T]) -> list[U]:
    """``list(work(items))``, where ``work`` gives a result for each item.

    In a shared call, each rank works alone on its share of the items, and all get every result.
    """
    group, found = current_group(), []
    own = group.share(items)
    with alone():
        for result in work(own) if len(own) else ():
            found.append(result)
            group.check()
    return list(chain.from_iterable(group.gather(found)))


def map_shared(function: Callable[[T], U], items: Sequence[T], progress: str = "") -> list[U]:
    """``divide`` for a function of one item, under a progress bar if one is named."""
    return divide(lambda own: map(function, track(own, progress) if progress else own), items)
