"""The processes that share one call. Code is written for a team, and one process is a team too."""

import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count
from typing import Any, TypeVar

import torch

from repscope.core import devices

T = TypeVar("T")
U = TypeVar("U")


class Team:
    """One process. ``Ranks`` is the same for several.

    Every rank must reach ``gather``, ``sum``, ``budget``, ``divide`` and ``map`` in the same order.
    """

    rank = 0
    size = 1

    @property
    def on_this_machine(self) -> int:
        """How many ranks share this machine's memory. All must ask."""
        return self.gather(host := socket.gethostname()).count(host)

    @property
    def record(self) -> dict[str, int]:
        """What a result's ``meta`` says about the team."""
        return {"ranks": self.size} if self.size > 1 else {}

    def agreeing(self, describe: Callable[[], Any], device: torch.device) -> "Team":
        """This team if all its ranks describe the same job, and otherwise each alone.

        None describes a job that cannot be shared.
        """
        return self

    def gather(self, value: T) -> list[T]:
        """Each rank's value, in rank order. Tensors from a card arrive on the job's device."""
        return [value]

    def sum(self, *tensors: torch.Tensor) -> None:
        """Replace each tensor with its sum over the ranks."""

    def budget(self, device: torch.device) -> int:
        """The bytes that every rank can spare, so that all make the same plan."""
        return devices.budget(device)

    def check(self) -> None:
        """Raise if another rank has failed. Long loops call this."""

    def claims(self) -> Iterator[int]:
        """Ascending task numbers, each of which goes to whichever rank is free first."""
        return count()

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This rank's run of the items. Runs differ in length by one at most, and may be empty."""
        start, stop = (len(items) * rank // self.size for rank in (self.rank, self.rank + 1))
        return items[start:stop]

    def divide(self, work: Callable[[Sequence[T]], Iterable[U]], items: Sequence[T]) -> list[U]:
        """A result for every item, in order, where each rank does the ``work`` on its share."""
        own, found = self.share(items), []
        for result in work(own) if len(own) else ():
            found.append(result)
            self.check()
        return list(chain.from_iterable(self.gather(found)))

    def map(self, function: Callable[[T], U], items: Sequence[T]) -> list[U]:
        return self.divide(lambda own: map(function, own), items)


ALONE = Team()
