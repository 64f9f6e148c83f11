"""How much memory a job may count on."""

from pathlib import Path

import psutil

from repscope.core.errors import InputError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available() -> int:
    """Free bytes of main memory, within the container's limit where there is one."""
    free = int(psutil.virtual_memory().available)
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        free = min(free, int(limit) - psutil.Process().memory_info().rss)
    return free


def size(count: float) -> str:
    """A number of bytes, for people."""
    for unit, step in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= step:
            return f"{count / step:,.1f} {unit}"
    return f"{count / 1e3:,.1f} kB"


def require(needed: float, what: str, way_out: str) -> None:
    """Refuse at once a job that would run out of memory later."""
    free = available()
    if needed > 0.8 * free:
        raise InputError(
            f"{what} needs about {size(needed)} of memory, and {size(free)} is free. {way_out}"
        )
