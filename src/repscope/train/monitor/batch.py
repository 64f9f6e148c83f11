"""The fixed batch, and running a model on it without leaving a trace."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader

from repscope.core.errors import InputError, counted
from repscope.core.randomness import private_generators
from repscope.data.activations import Activations
from repscope.data.block import Block
from repscope.data.readers.opening import open_samples
from repscope.data.readers.samples import Rejects, Sample, Samples
from repscope.engine.precision import exact_products
from repscope.models.capture.job import Job, Options
from repscope.models.loading import Model
from repscope.models.session import borrowed
from repscope.models.signature import Inputs

FEWEST_ROWS = 4
# A loader makes a whole batch to give one sample, so neighbours are taken together.
_LOADER_RUN = 16


class FixedBatch:
    """Finds the layers and their axes once, and then captures them as often as asked."""

    def __init__(
        self, model: Model, options: Options, rejects: Rejects, size: int, seed: int
    ) -> None:
        self.model, self.options, self.size, self.seed = model, options, size, seed
        self.samples: Samples | None = None
        self._rejects = rejects
        self._call: Inputs | None = None
        self._job: Job | None = None

    @property
    def can_run(self) -> bool:
        """A lazy module must draw its weights in the user's own first call, not in a look."""
        return self.samples is not None and not any(map(is_lazy, self.model.module.parameters()))

    def draw_from(self, data: Any, column: str | None) -> None:
        """Keep samples from all over the data, which may be sorted by class."""
        with private_generators(torch.device("cpu"), self.seed):
            samples = open_samples(data, self._rejects, column=column)
            if samples.count is None or samples.count <= self.size:
                chosen = samples.read(0)
            else:
                run = _LOADER_RUN if isinstance(data, DataLoader) else 1
                places = np.random.default_rng(self.seed).permutation(-(-samples.count // run))
                starts = np.sort(places[: -(-self.size // run)]) * run
                chosen = chain.from_iterable(islice(samples.read(int(s)), run) for s in starts)
            kept = [replace(s, value=_copied(s.value)) for s in islice(chosen, self.size)]
        if len(kept) < FEWEST_ROWS:
            raise InputError(
                f"The monitor's data has {counted(len(kept), 'sample')}, and CKA needs at least "
                f"{FEWEST_ROWS}. Give it more; a few hundred is best."
            )
        self.samples = Samples.of(kept, name=samples.name, files=samples.files)

    def keep_call(self, args: Any, kwargs: Any) -> None:
        """Keep the tensors that the model was called with, if they make a large enough batch."""
        names = inspect.signature(self.model.module.forward).parameters
        given = dict(zip(names, args, strict=False)) | kwargs
        call = {n: _copied(v) for n, v in given.items() if isinstance(v, torch.Tensor) and v.ndim}
        if call and len(next(iter(call.values()))) >= FEWEST_ROWS:
            self._call, self.samples = call, _unbatch(call, self.size)

    def capture(self) -> Activations:
        with _untouched(self.model.module, self.seed) as device:
            job = self._job = self._job or self._open(device)
            job.runner.device = device  # the model may have moved since the last look
            return Activations.from_block(Block.join([rows for rows, _ in job.blocks()]), {})

    def _open(self, device: torch.device) -> Job:
        assert self.samples is not None
        job = Job(self.model, self.samples, self._rejects, self.options, device)
        if self._call is None or not job.runner.sequence_first:
            return job
        # The call's first axis has turned out to hold positions, not samples.
        swapped = {name: v.transpose(0, 1) if v.ndim > 1 else v for name, v in self._call.items()}
        self.samples = _unbatch(swapped, self.size)
        return Job(self.model, self.samples, self._rejects, self.options, device)


def _unbatch(call: Inputs, size: int) -> Samples:
    count = len(next(iter(call.values())))
    rows = {name: values for name, values in call.items() if len(values) == count}
    samples = [Sample(i, {n: v[i] for n, v in rows.items()}) for i in range(min(count, size))]
    return Samples.of(samples)


@contextmanager
def _untouched(module: nn.Module, seed: int) -> Iterator[torch.device]:
    """Borrow a model where it is. What its forward pass keeps, such as a queue, is put back."""
    on_cpu = all(tensor.is_cpu for tensor in chain(module.parameters(), module.buffers()))
    with ExitStack() as stack:
        for part in module.modules():
            stack.callback(_restore, part, dict(vars(part)))
            part._buffers = {n: None if b is None else b.clone() for n, b in part._buffers.items()}
        device = stack.enter_context(borrowed(module, "cpu" if on_cpu else "auto", seed))
        stack.enter_context(private_generators(device, seed))
        stack.enter_context(exact_products())
        yield device


def _restore(part: nn.Module, attributes: dict[str, Any]) -> None:
    vars(part).clear()
    vars(part).update(attributes)


def _copied(value: Any) -> Any:
    """A loop may refill or alter its tensors, and the batch must stay as it is."""
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, dict):
        return {name: _copied(part) for name, part in value.items()}
    return tuple(map(_copied, value)) if isinstance(value, tuple) else value
