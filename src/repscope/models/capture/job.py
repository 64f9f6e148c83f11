"""One capture: the model, the data and the options, turned into blocks of rows in data order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from numbers import Real
from typing import Any

import torch

from repscope.core.devices import budget
from repscope.core.errors import InputError, check_choice, check_count, listing
from repscope.core.progress import task
from repscope.core.version import __version__
from repscope.data.block import Block
from repscope.data.readers.samples import Rejects, Samples
from repscope.distributed.group import alone
from repscope.models.adapters.base import Adapter, Window
from repscope.models.adapters.choosing import choose_adapter, kind_of
from repscope.models.capture.fingerprint import Fingerprint
from repscope.models.feed import Feed, Prepared
from repscope.models.hook_points import HookPoint
from repscope.models.loading import Model
from repscope.models.pipeline import Pipeline
from repscope.models.pooling import POOLINGS
from repscope.models.runner import Runner, find_body

Advance = Callable[[float], None]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of ``capture`` that decide the values."""

    layers: Sequence[str] | None = None
    pool: str = "mean"
    batch_size: int = 32
    window: bool | float = False
    sample_rate: int | None = None
    feature_axis: int | Mapping[str, int] | None = None

    def __post_init__(self) -> None:
        check_choice("pooling mode", self.pool, POOLINGS)
        check_count("batch_size", self.batch_size)
        if self.sample_rate is not None:
            check_count("sample_rate", self.sample_rate)
        window = self.window
        if not isinstance(window, bool) and not (isinstance(window, Real) and 0 < window < 1e12):
            raise InputError(
                f"window must be True, or a number of tokens or seconds, not {window!r}."
            )


class Job:
    """Set up by trial runs on the first samples. The model must stay borrowed while it is used."""

    def __init__(
        self,
        model: Model,
        samples: Samples,
        rejects: Rejects,
        options: Options,
        device: torch.device,
    ) -> None:
        self.model, self.samples, self.rejects, self.options = model, samples, rejects, options
        self.pooling = POOLINGS[options.pool]

        def adapt(example: Any) -> Adapter:
            self.runner = Runner(model, find_body(model, kind_of(example), options.layers), device)
            return choose_adapter(self.runner, example, options.window, options.sample_rate)

        self.feed = Feed(samples, rejects, adapt)
        self.adapter = self.feed.adapter
        self.pipeline = Pipeline(
            self.runner,
            self.adapter,
            self.feed.trial,
            options.layers,
            options.batch_size,
            options.feature_axis,
        )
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
            "sample_rate": self.adapter.record.get("sample_rate"),
        }
        return Fingerprint.of(self.model.module, self.samples, options)

    def describe(self) -> dict[str, Any]:
        """The ``meta`` of the activations."""
        pool, dtype = self.options.pool, self.runner.dtype
        unit = {"audio": "clip", "array": "sample"}.get(self.feed.kind, self.feed.kind)
        return {
            "model": self.model.name,
            "data": self.samples.name,
            "row_unit": self.adapter.position if pool == "none" else unit,
            "pooling": pool,
            **self.adapter.record,
            **({"model_dtype": str(dtype).removeprefix("torch.")} if dtype else {}),
            **({"window": self.options.window} if self.options.window else {}),
            **({"running_order": order} if (order := self.pipeline.running_order) else {}),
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
        name = self.model.name.rsplit("/", 1)[-1]
        with task(f"Running {name:.36}", self.samples.count) as advance:
            advance(done)
            yield advance

    def blocks(
        self, start: int = 0, stop: int | None = None, advance: Advance = lambda _: None
    ) -> Iterator[tuple[Block, int]]:
        """Blocks of these samples, each with the number of samples that are then done."""
        for chunk in self.feed.chunks(start, self.pipeline.batch_size, self._output_bytes, stop):
            with alone():  # the model may call repscope itself
                block = self.block(chunk, advance)
            yield block, chunk[-1].done

    def block(self, chunk: list[Prepared], advance: Advance = lambda _: None) -> Block:
        pieces = [piece for item in chunk for piece in item.pieces]
        results: dict[int, Any] = {}
        for batch in self.pipeline.batches(pieces):
            results.update(zip(batch, self._run([pieces[i] for i in batch]), strict=True))
            advance(len(batch) * len(chunk) / len(pieces))
        return self._assemble(chunk, (results.pop(index) for index in range(len(pieces))))

    def _output_bytes(self, piece: Window) -> float:
        grows = self.options.pool == "none"
        return self._example_bytes * (piece.length / self._example.length if grows else 1)

    def _run(self, pieces: list[Window]) -> list[tuple[list[torch.Tensor], torch.Tensor]]:
        """For each piece: its rows in each layer, and how many positions went into them."""

        def pool(hook_point: HookPoint, output: torch.Tensor) -> tuple[Any, torch.Tensor]:
            values, real = self.pipeline.arranged(hook_point.name, output, pieces)
            if self.options.pool == "flatten" and real.all():
                # In the order of the model's own flatten: channel by channel for a map.
                own = self.pipeline.layouts[hook_point.name].by_sample(output, len(pieces))
                values = own.reshape(values.shape).to(values.dtype)
            rows = self.pooling.reduce(values, real)
            if isinstance(rows, torch.Tensor):
                return rows.to(self._home), real.sum(1)
            return [own.to(self._home) for own in rows], real.sum(1)

        pooled = self.runner.record(self.adapter.collate(pieces), self.pipeline.hook_points, pool)
        sizes = torch.stack([size for _, size in pooled.values()], 1).cpu()
        by_piece = zip(*(rows for rows, _ in pooled.values()), strict=True)
        return [(list(rows), size) for rows, size in zip(by_piece, sizes, strict=True)]

    def _assemble(self, chunk: list[Prepared], results: Iterator[Any]) -> Block:
        columns: dict[str, list[torch.Tensor]] = {name: [] for name in self.widths}
        counts = []
        for sample, pieces, _ in chunk:
            windows, sizes = zip(*islice(results, len(pieces)), strict=True)
            for layer, (name, column) in enumerate(columns.items()):
                rows = windows[0][layer]
                if len(windows) > 1:
                    rows = self.pooling.merge(
                        [w[layer] for w in windows], torch.stack(sizes)[:, layer]
                    )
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
        block = Block(
            {name: torch.cat(rows) for name, rows in columns.items()}, ids, counts, labels
        )
        for name, rows in block.layers.items():
            if not rows.isfinite().all():
                row = int((~rows.isfinite()).any(1).nonzero()[0])
                owner = ids[int(torch.tensor(counts).cumsum(0).le(row).sum())]
                raise InputError(
                    f"Layer {name!r} gives NaN or infinity for sample {owner!r}. Check that sample "
                    "and the weights, or run the model in a wider dtype."
                )
        return block

    def _check_rows(self, counts: dict[str, int]) -> None:
        if len(set(counts.values())) > 1:
            examples = {count: f"{name}: {count}" for name, count in reversed(counts.items())}
            raise InputError(
                "pool='none' needs layers with the same positions, and these have different "
                f"numbers: {listing(reversed(examples.values()))}. Choose those of one size "
                "with layers= (--layer)."
            )
