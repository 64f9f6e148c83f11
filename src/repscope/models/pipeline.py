"""A model made ready for one kind of data: its layers found, and its batching put to the test."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import torch

from repscope.core.errors import InputError, check_choice, listing
from repscope.models.adapters.base import Adapter, Window
from repscope.models.axes import Layout, find_batch_axis, find_feature_axis, guess_layout
from repscope.models.hook_points import choose_hook_points, running_order
from repscope.models.runner import ModelError, Runner

Outputs = dict[str, torch.Tensor]

# Rounding alone moves most float32 layers by 1e-6, and wav2vec2's last by half of this.
_TOLERANCE = 1e-4
# On a CPU, one more batch costs less than this share of the largest in padding: 128 tokens.
_MOST_PADDING = {"cpu": 1 / 128}


class Pipeline:
    """Finds each layer's axes from trial runs, and decides how samples may share a batch.

    Nothing is assumed about the model: samples are batched, or padded, only once doing so has
    been seen to leave a sample's values as they are alone.

    Args:
        trial: A few pieces from the start of the data.
    """

    def __init__(
        self,
        runner: Runner,
        adapter: Adapter,
        trial: Sequence[Window],
        patterns: Sequence[str] | None,
        batch_size: int,
        feature_axis: int | Mapping[str, int] | None = None,
    ) -> None:
        self.runner, self.adapter, self.batch_size = runner, adapter, batch_size
        self.notes: list[str] = []
        self.may_pad = adapter.can_pad
        self._padded_safely: tuple[int, int] | None = None

        # Trials are cheapest on a short piece, and tell most when a second has its shape.
        ordered = sorted(trial, key=lambda piece: piece.length)
        piece = ordered[0]
        twin = next((p for p in ordered if p.shape == piece.shape and p.differs(piece)), None)
        # Beside louder company, a faint sample shows any statistic that is taken over the batch.
        trio = [twin or piece.reversed(), piece, piece.faint()]
        self.repeatable = True
        self._trace = runner.trace(adapter.collate([piece]))
        self.hook_points = choose_hook_points(
            runner.modules, self._trace.calls, self._trace.hidden, patterns
        )
        self.layouts: dict[str, Layout] = {}

        clean = self._batches_cleanly(trio) or self._batches_sequence_first(trio)
        if not clean or self._trace.packs:
            self._go_one_by_one(trio)
        self._drop_batchless()
        self.running_order = running_order(self.hook_points, self._trace.calls)
        self.sample_shapes = {name: self._sample_shape(name, self._alone) for name in self.layouts}
        self._find_features(ordered[-1] if ordered[-1].shape != piece.shape else None, feature_axis)
        self.example = (
            piece,
            {name: self.arranged(name, t, [piece]) for name, t in self._alone.items()},
        )

    def arranged(
        self, name: str, output: torch.Tensor, pieces: Sequence[Window]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """An output as samples by positions by features, and which positions are real."""
        values = self.layouts[name].arrange(output, len(pieces))
        values = values if values.dtype == torch.float64 else values.float()
        real = self.adapter.real(pieces, values.shape[1])
        if real is None:
            real = torch.ones(values.shape[:2], dtype=torch.bool)
        return values, real.to(values.device)

    def batches(self, pieces: Sequence[Window]) -> Iterator[list[int]]:
        """Indices of pieces that may run together, by length."""
        order = sorted(range(len(pieces)), key=lambda i: (pieces[i].length, pieces[i].shape))
        padding = self._may_pad(pieces[order[0]], pieces[order[-1]])
        unequal = padding and pieces[order[0]].shape != pieces[order[-1]].shape
        most_padding = self.adapter.most_per_batch * _MOST_PADDING.get(self.runner.device.type, 1)
        for _, alike in groupby(order, lambda i: () if padding else pieces[i].shape):
            batch: list[int] = []
            real = 0
            for index in alike:
                length = pieces[index].length
                too_big = (len(batch) + 1) * length > self.adapter.most_per_batch
                # Inputs that are always padded to one shape, as Whisper's are, waste no more.
                wasteful = unequal and len(batch) * length - real > most_padding
                if batch and (len(batch) == self.batch_size or too_big or wasteful):
                    yield batch
                    batch, real = [], 0
                batch.append(index)
                real += length
            yield batch

    def _raw(self, pieces: Sequence[Window]) -> Outputs:
        return self.runner.record(
            self.adapter.collate(pieces), self.hook_points, lambda _, t: t.clone()
        )

    def _batches_cleanly(self, trio: list[Window]) -> bool:
        """Find the batch axes, and whether the last two pieces are the same in company as alone."""
        self._alone = self._raw(trio[1:2])
        self.layouts = {name: guess_layout(output.shape) for name, output in self._alone.items()}
        try:
            together, faint = self._raw(trio), self._raw(trio[2:])
        except ModelError:
            return False
        clean = True
        for name, output in together.items():
            axis = find_batch_axis(self._alone[name].shape, output.shape, len(trio))
            if axis is not None:
                layout = self.layouts[name] = Layout(output.ndim, axis, output.shape[axis] > 3, 0)
                for found, alone in zip(
                    layout.by_sample(output, 3)[1:], (self._alone, faint), strict=True
                ):
                    clean &= alone[name].numel() == found.numel() and self.close(
                        found, layout.by_sample(alone[name], 1)[0]
                    )
            elif output.shape == self._alone[name].shape:
                del self.layouts[name]
            else:
                clean = False
        return clean

    def _batches_sequence_first(self, trio: list[Window]) -> bool:
        """Whether the model was built with ``batch_first=False``, and wants its axes swapped."""
        if all(getattr(part, "batch_first", True) for part in self.runner.body.modules()):
            return False
        before = self._alone, self.layouts
        self.runner.sequence_first = True
        try:
            self.runner.sequence_first = self._batches_cleanly(trio)
        except ModelError:
            self.runner.sequence_first = False
        if self.runner.sequence_first:
            self.notes.append("The model is sequence-first, so it was fed positions by samples.")
        else:
            self._alone, self.layouts = before
        return self.runner.sequence_first

    def _go_one_by_one(self, trio: list[Window]) -> None:
        again = self._raw(trio[1:2])
        self.repeatable = all(self.close(again[name], self._alone[name]) for name in again)
        if not self.repeatable:
            self.notes.append(
                "The model gives other values on each call, even in eval mode: it is random, or "
                "keeps a state. These values are from one run."
            )
        elif self.batch_size > 1:
            self.notes.append(
                "Samples ran one at a time: in a batch, the model mixes them or fails."
            )
        self.batch_size = 1

    def _drop_batchless(self) -> None:
        dropped = [
            hook_point for hook_point in self.hook_points if hook_point.name not in self.layouts
        ]
        if dropped:
            what = (
                f"No axis of {listing(hook_point.name for hook_point in dropped)} follows the batch"
            )
            if len(dropped) == len(self.hook_points) or any(
                hook_point.required for hook_point in dropped
            ):
                raise InputError(
                    f"{what}, so there is no row for each sample. Choose other layers."
                )
            self.notes.append(f"{what}, so it was left out.")
        self.hook_points = [
            hook_point for hook_point in self.hook_points if hook_point.name in self.layouts
        ]
        self._alone = {name: self._alone[name] for name in self.layouts}

    def _sample_shape(self, name: str, outputs: Outputs) -> tuple[int, ...]:
        return tuple(self.layouts[name].by_sample(outputs[name], 1).shape[1:])

    def _find_features(self, other: Window | None, given: int | Mapping[str, int] | None) -> None:
        for name in given if isinstance(given, Mapping) else ():
            check_choice("layer, for feature_axis,", name, self.layouts)
        # A second length shows which axes vary. Hidden states have no need of that.
        modules = any(hook_point.module for hook_point in self.hook_points)
        longer = self._raw([other]) if other and modules else self._alone
        assumed = []
        for hook_point in self.hook_points:
            layout, shape = self.layouts[hook_point.name], self.sample_shapes[hook_point.name]
            second = self._sample_shape(hook_point.name, longer)
            varying = [
                axis for axis, size in enumerate(shape) if second[axis : axis + 1] != (size,)
            ]
            axis = given.get(hook_point.name) if isinstance(given, Mapping) else given
            if axis is None or len(shape) == 1:
                traced = (
                    None
                    if hook_point.path
                    else self._trace.axes[hook_point.module, hook_point.call]
                )
                traced = layout.within_sample(traced, self._alone[hook_point.name].ndim)
                if (
                    hook_point.module is None and len(shape) == 2
                ):  # hidden states are tokens by features
                    traced = 1
                axis, sure = find_feature_axis(shape, traced, varying)
                assumed += [] if sure else [f"{hook_point.name}: axis {axis} of {shape}"]
            elif not -len(shape) <= axis < len(shape):
                raise InputError(
                    f"feature_axis={axis} does not fit layer {hook_point.name!r}, where one sample "
                    f"has shape {shape}. Count axes from 0, without the batch axis."
                )
            self.layouts[hook_point.name] = replace(layout, feature=axis % len(shape))
        if assumed:
            self.notes.append(
                f"Nothing shows which axis holds the features, so the usual one was taken for "
                f"{listing(assumed, 3)}. feature_axis= (--feature-axis) names another."
            )

    def _may_pad(self, short: Window, long: Window) -> bool:
        """Test padding on the most unequal pair, unless a wider one has passed already."""
        if not self.may_pad or self.batch_size == 1 or short.shape == long.shape:
            return self.may_pad and short.shape == long.shape
        least, most = self._padded_safely or (short.length + 1, 0)
        if least <= short.length and long.length <= most:
            return True
        alone = self._raw([short])
        try:
            padded = self._raw([short, long])
            for name in alone:
                values, real = self.arranged(name, padded[name], [short, long])
                expected, kept = self.arranged(name, alone[name], [short])
                self.may_pad &= self.close(values[0][real[0]], expected[0][kept[0]])
        except ModelError:
            self.may_pad = False
        if not self.may_pad:
            self.notes.append(
                "Padding changes this model's values, so only equal lengths shared a batch."
            )
        self._padded_safely = min(least, short.length), max(most, long.length)
        return self.may_pad

    def close(self, found: torch.Tensor, expected: torch.Tensor, slack: float = 1) -> bool:
        """Whether two outputs differ by no more than rounding."""
        tolerance = max(slack * _TOLERANCE, 4 * torch.finfo(self.runner.dtype or torch.float32).eps)
        if found.shape != expected.shape:
            return False
        found, expected = (t.cpu().double().nan_to_num(0, 0, 0) for t in (found, expected))
        return bool((found - expected).norm() <= tolerance * expected.norm())
