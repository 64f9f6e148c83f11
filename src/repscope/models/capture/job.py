"""One capture: the model, the data and the options, turned into blocks of rows in data order."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any

import torch

from repscope.core.devices import budget
from repscope.core.errors import InputError, listing
from repscope.core.progress import task
from repscope.core.version import __version__
from repscope.data.block import Block
from repscope.distributed.group import alone
from repscope.models.adapters.base import Window
from repscope.models.capture.fingerprint import Fingerprint
from repscope.models.checking import CheckedSamples
from repscope.models.feed import Prepared
from repscope.models.hook_points import running_order
from repscope.models.options import Options
from repscope.models.pipeline import Pipeline
from repscope.models.pooling import POOLINGS
from repscope.models.session import ModelSession

Advance = Callable[[float], None]


class Job:
    """Set up by trial runs on the first samples. The session must be open while it is used."""

    def __init__(self, session: ModelSession, samples: CheckedSamples, options: Options) -> None:
        self.session, self.samples, self.options = session, samples, options
        self.pipeline, self.pooling = Pipeline(session, samples, options), POOLINGS[options.pool]
        self.feed, self.adapter = self.pipeline.feed, self.pipeline.adapter
        self.rejects = samples.rejects
        self._example, arranged = self.pipeline.example
        example = {name: self.pooling.reduce(*pair)[0] for name, pair in arranged.items()}
        self._check_rows({name: len(rows) for name, rows in example.items()})
        self.widths = {name: rows.shape[1] for name, rows in example.items()}
        self.dtypes = {name: rows.dtype for name, rows in example.items()}
        self._home = torch.device("cpu")
        self._example_rows = len(next(iter(example.values())))
        self._example_bytes = sum(rows.nbytes for rows in example.values())

    @property
    def rows(self) -> float:
        """About how many rows there will be, as far as can be known now."""
        if self.options.pool == "none" and self.feed.total_length:
            return self._example_rows * self.feed.total_length / self._example.length
        return self._example_rows * (self.samples.count or 0)

    @property
    def nbytes(self) -> float:
        return self.rows * self._example_bytes / self._example_rows

    @cached_property
    def fingerprint(self) -> Fingerprint:
        """The batch size and the device are left out: they do not change the values."""
        options = {
            "layers": [[name, layout.feature] for name, layout in self.pipeline.layouts.items()],
            "pool": self.options.pool,
            "window": self.options.window,
            "sample_rate": self.adapter.sample_rate,
        }
        return Fingerprint.of(self.session.module, self.samples, options)

    def describe(self) -> dict[str, Any]:
        """The ``meta`` of the activations."""
        pool, dtype = self.options.pool, self.session.dtype
        order = running_order(self.pipeline.hook_points)
        row_kind = {"audio": "clip", "array": "sample"}.get(self.feed.kind, self.feed.kind)
        return {
            "model": self.session.name,
            "data": self.samples.name,
            "row_unit": self.adapter.position if pool == "none" else row_kind,
            "pooling": pool,
            **self.adapter.record,
            **({"model_dtype": str(dtype).removeprefix("torch.")} if dtype else {}),
            **({"window": self.options.window} if self.options.window else {}),
            **({"running_order": order} if order else {}),
            "skipped": dict(self.rejects.reasons),
            "notes": [*self.samples.notes, *self.pipeline.notes, *self.rejects.notes],
            "version": __version__,
        }

    def keep_on(self, device: torch.device) -> None:
        """Leave the rows on a GPU that will use them, in chunks that suit its memory."""
        self._home = device
        if device.type == "cuda":
            self.feed.chunk_bytes = budget(device) // 16

    @contextmanager
    def progress(self, done: int) -> Iterator[Advance]:
        name = self.session.name.rsplit("/", 1)[-1]
        with task(f"Running {name:.36}", self.samples.count) as advance:
            advance(done)
            yield advance

    def blocks(
        self, start: int = 0, stop: int | None = None, advance: Advance = lambda _: None
    ) -> Iterator[tuple[Block, int]]:
        """Blocks of these samples, each with the number of samples that are then done."""
        for chunk in self.feed.chunks(self.pipeline.batch_size, start, stop, self._output_bytes):
            with alone():  # the model may call repscope itself
                block = self.block(chunk, advance)
            yield block, chunk[-1].done

    def block(self, chunk: list[Prepared], advance: Advance = lambda _: None) -> Block:
        windows = [window for item in chunk for window in item.windows]
        results: dict[int, Any] = {}
        for batch in self.pipeline.batches(windows):
            results.update(zip(batch, self._run([windows[i] for i in batch]), strict=True))
            advance(len(batch) * len(chunk) / len(windows))
        return self._assemble(chunk, (results.pop(index) for index in range(len(windows))))

    def _output_bytes(self, window: Window) -> float:
        grows = self.options.pool == "none"
        return self._example_bytes * (window.length / self._example.length if grows else 1)

    def _run(self, windows: list[Window]) -> list[tuple[list[torch.Tensor], torch.Tensor]]:
        """For each window: its rows in each layer, and how many positions went into them."""

        def pool(name: str, output: torch.Tensor) -> tuple[Any, torch.Tensor]:
            values, real = self.pipeline.arranged(name, output, windows)
            if self.options.pool == "flatten" and real.all():
                # In the order of the model's own flatten: channel by channel for a map.
                own = self.pipeline.layouts[name].by_sample(output, len(windows))
                values = own.reshape(values.shape).to(values.dtype)
            rows = self.pooling.reduce(values, real)
            if isinstance(rows, torch.Tensor):
                return rows.to(self._home), real.sum(1)
            return [own.to(self._home) for own in rows], real.sum(1)

        pooled = self.pipeline.record(windows, pool)
        sizes = torch.stack([size for _, size in pooled.values()], 1).cpu()
        by_window = zip(*(rows for rows, _ in pooled.values()), strict=True)
        return [(list(rows), size) for rows, size in zip(by_window, sizes, strict=True)]

    def _assemble(self, chunk: list[Prepared], results: Iterator[Any]) -> Block:
        columns: dict[str, list[torch.Tensor]] = {name: [] for name in self.widths}
        counts = []
        for sample, windows, _ in chunk:
            parts, sizes = zip(*islice(results, len(windows)), strict=True)
            for layer, (name, column) in enumerate(columns.items()):
                rows = parts[0][layer]
                if len(parts) > 1:
                    weights = torch.stack(sizes)[:, layer]
                    rows = self.pooling.merge([part[layer] for part in parts], weights)
                if rows.shape[1] != self.widths[name]:
                    raise InputError(
                        f"Layer {name!r} is {rows.shape[1]} wide for sample {sample.id!r} and "
                        f"{self.widths[name]} for another. pool='flatten' needs samples of one "
                        "size; otherwise, name the axis of features with feature_axis=."
                    )
                column.append(rows)
            self._check_rows({name: len(column[-1]) for name, column in columns.items()})
            counts.append(len(rows))
        ids, labels = [item.sample.id for item in chunk], [item.sample.labels for item in chunk]
        layers = {name: torch.cat(rows) for name, rows in columns.items()}
        for name, rows in layers.items():
            if not rows.isfinite().all():
                row = int((~rows.isfinite()).any(1).nonzero()[0])
                owner = ids[int(torch.tensor(counts).cumsum(0).le(row).sum())]
                raise InputError(
                    f"Layer {name!r} gives NaN or infinity for sample {owner!r}. Check that sample "
                    "and the weights, or run the model in a wider dtype."
                )
        return Block(layers, ids, counts, labels)

    def _check_rows(self, counts: dict[str, int]) -> None:
        if len(set(counts.values())) > 1:
            examples = {count: f"{name}: {count}" for name, count in reversed(counts.items())}
            raise InputError(
                "pool='none' needs layers with the same positions, and these have different "
                f"numbers: {listing(reversed(examples.values()))}. Choose those of one size "
                "with layers= (--layer)."
            )
