"""How a rank tells the others that it is alive, and notices one that is not."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch.distributed as dist

# A rank that has not been heard from for this many seconds is taken for dead.
SILENCE = 30.0
BEAT = 0.5


class Heartbeat:
    """A count in the job's store, which is odd and rising for as long as its rank takes part.

    Each rank listens to the next one only, so the store's load grows no faster than the ranks.

    Attributes:
        dead: The next rank's number, once its count has stood still at an odd value.
        listener: Called after each beat, on the heartbeat's own thread.
    """

    def __init__(self) -> None:
        self.dead: int | None = None
        self.listener: Callable[[], None] | None = None
        self.stopping = threading.Event()

    def run(self, store: "dist.Store", rank: int, size: int) -> None:
        neighbour, last, missed = (rank + 1) % size, 0, 0
        try:
            store.add(f"heartbeat/{rank}", 1)
            while not self.stopping.wait(BEAT):
                store.add(f"heartbeat/{rank}", 2)
                heard = store.add(f"heartbeat/{neighbour}", 0)
                # Counting beats, not seconds, forgives a pause of the whole job.
                last, missed = heard, missed + 1 if heard == last and heard % 2 else 0
                self.dead = neighbour if missed * BEAT > SILENCE else None
                self._notify()
            store.add(f"heartbeat/{rank}", 1)
        except RuntimeError:  # the store is gone, which the listener finds out for itself
            self._notify()

    def _notify(self) -> None:
        if listener := self.listener:
            listener()


_running: ContextVar[Heartbeat | None] = ContextVar("heartbeat", default=None)


def job_store() -> "dist.Store":
    """Our part of the key-value store of the default process group."""
    return dist.PrefixStore("repscope", dist.group.WORLD.get_group_store())  # type: ignore[union-attr]


@contextmanager
def beating() -> Iterator[Heartbeat]:
    """The heartbeat of this rank, which starts with the outermost such block and ends with it."""
    if heartbeat := _running.get():
        yield heartbeat
        return
    token = _running.set(heartbeat := Heartbeat())
    place = job_store(), dist.get_rank(), dist.get_world_size()
    (thread := threading.Thread(target=heartbeat.run, args=place, daemon=True)).start()
    try:
        yield heartbeat
    finally:
        _running.reset(token)
        heartbeat.stopping.set()
        thread.join(BEAT)
