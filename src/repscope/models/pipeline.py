"""A model made ready for one kind of data: its layers found, and its batching put to the test."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any, TypeVar

import torch

from repscope.core.errors import InputError, check_choice, listing
from repscope.models.adapters.base import Adapter, Window, kind_of
from repscope.models.adapters.choosing import choose_adapter
from repscope.models.axes import Layout, find_batch_axis, find_feature_axis
from repscope.models.checking import CheckedSamples
from repscope.models.feed import Feed
from repscope.models.hook_points import find_body
from repscope.models.options import Options
from repscope.models.session import Keep, ModelError, ModelSession

T = TypeVar("T")
Outputs = dict[str, torch.Tensor]

# Rounding alone moves most float32 layers by 1e-6, and wav2vec2's last by half of this.
_TOLERANCE = 1e-4
# On a CPU, one more batch costs less than this share of the largest in padding: 128 tokens.
_MOST_PADDING = {"cpu": 1 / 128}


class Pipeline:
    """An open session on some data: its adapter, its layers' axes, and how it may be batched.

    Nothing is assumed about the model: samples are batched, or padded, only once doing so has
    been seen to leave a sample's values as they are alone.

    Args:
        whole: Run all of the model, and not only the part that holds the layers.

    Attributes:
        example: A short window, and each layer's ``arranged`` output for it.
        repeatable: Whether the model gives the same values on each call.
    """

    def __init__(
        self, session: ModelSession, samples: CheckedSamples, options: Options, whole: bool = False
    ) -> None:
        def adapt(example: Any) -> Adapter:
            module, kind = session.module, kind_of(example)
            session.choose_body(module if whole else find_body(module, kind, options.layers))
            return choose_adapter(session, example, options)

        self.session, self.feed = session, Feed(samples, adapt)
        self.adapter: Adapter = self.feed.adapter
        self.choose_layers(options)

    def choose_layers(self, options: Options) -> None:
        """Find these layers and try them out, in place of any that were chosen before."""
        self.batch_size, self.repeatable = options.batch_size, True
        self.session.sequence_first = False
        self.notes: list[str] = []
        self._padded_safely: tuple[int, int] | None = None
        ordered = sorted(self.feed.trial, key=lambda window: window.length)
        window, trio = ordered[0], _trio(ordered)
        self.hook_points, packs = self.session.trace(self.adapter.collate([window]), options.layers)
        self.layouts: dict[str, Layout] = {}

        clean = self._batches_cleanly(trio) or self._batches_sequence_first(trio)
        if not clean or packs:
            self._go_one_by_one(trio)
        self._drop_batchless()
        self.sample_shapes = {name: self._sample_shape(name, self._alone) for name in self.layouts}
        longest = ordered[-1] if ordered[-1].shape != window.shape else None
        self._find_features(longest, options)
        self.example = window, {n: self.arranged(n, t, [window]) for n, t in self._alone.items()}

    def record(self, windows: Sequence[Window], keep: Keep[T]) -> dict[str, T]:
        """``ModelSession.record`` of the chosen layers, with these windows as one batch."""
        return self.session.record(self.adapter.collate(windows), self.hook_points, keep)

    def arranged(
        self, name: str, output: torch.Tensor, windows: Sequence[Window]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """An output as samples by positions by features, and which positions are real."""
        layout = self.layouts[name]
        values = layout.by_sample(output, len(windows)).movedim(layout.feature + 1, -1)
        values = values.reshape(len(windows), -1, values.shape[-1])
        values = values if values.dtype == torch.float64 else values.float()
        real = self.adapter.real(windows, values.shape[1])
        if real is None:
            real = torch.ones(values.shape[:2], dtype=torch.bool)
        return values, real.to(values.device)

    def batches(self, windows: Sequence[Window]) -> Iterator[list[int]]:
        """Indices of windows that may run together, by length."""
        order = sorted(range(len(windows)), key=lambda i: (windows[i].length, windows[i].shape))
        padding = self._may_pad(windows[order[0]], windows[order[-1]])
        unequal = padding and windows[order[0]].shape != windows[order[-1]].shape
        most_padding = self.adapter.most_per_batch * _MOST_PADDING.get(self.session.device.type, 1)
        for _, alike in groupby(order, lambda i: () if padding else windows[i].shape):
            batch: list[int] = []
            real = 0
            for index in alike:
                length = windows[index].length
                too_big = (len(batch) + 1) * length > self.adapter.most_per_batch
                # Inputs that are always padded to one shape, as Whisper's are, waste no more.
                wasteful = unequal and len(batch) * length - real > most_padding
                if batch and (len(batch) == self.batch_size or too_big or wasteful):
                    yield batch
                    batch, real = [], 0
                batch.append(index)
                real += length
            yield batch

    def _raw(self, windows: Sequence[Window]) -> Outputs:
        return self.record(windows, lambda _, tensor: tensor.clone())

    def _batches_cleanly(self, trio: list[Window]) -> bool:
        """Find the batch axes, and whether the last two windows are unchanged by batching."""
        self._alone = self._raw(trio[1:2])
        self.layouts = {name: Layout.guess(output.shape) for name, output in self._alone.items()}
        try:
            together, faint = self._raw(trio), self._raw(trio[2:])
        except ModelError:
            return False
        clean = True
        for name, output in together.items():
            axis = find_batch_axis(self._alone[name].shape, output.shape, len(trio))
            if axis is not None:
                layout = self.layouts[name] = Layout(output.ndim, axis, output.shape[axis] > 3)
                _, *in_batch = layout.by_sample(output, 3)
                for found, alone in zip(in_batch, (self._alone[name], faint[name]), strict=True):
                    fits = alone.numel() == found.numel()
                    clean &= fits and self.close(found, layout.by_sample(alone, 1)[0])
            elif output.shape == self._alone[name].shape:
                del self.layouts[name]
            else:
                clean = False
        return clean

    def _batches_sequence_first(self, trio: list[Window]) -> bool:
        """Whether the model was built with ``batch_first=False``, and wants its axes swapped."""
        if all(getattr(part, "batch_first", True) for part in self.session.body.modules()):
            return False
        before = self._alone, self.layouts
        self.session.sequence_first = True
        with suppress(ModelError):
            if self._batches_cleanly(trio):
                self.notes += ["The model is sequence-first, so it was fed positions by samples."]
                return True
        self._alone, self.layouts = before
        self.session.sequence_first = False
        return False

    def _go_one_by_one(self, trio: list[Window]) -> None:
        again = self._raw(trio[1:2])
        self.repeatable = all(self.close(again[name], self._alone[name]) for name in again)
        if not self.repeatable:
            self.notes.append(
                "The model gives other values on each call, even in eval mode: it is random, or "
                "keeps a state. These values are from one run."
            )
        elif self.batch_size > 1:
            self.notes += ["Samples ran one at a time: in a batch, the model mixes them or fails."]
        self.batch_size = 1

    def _drop_batchless(self) -> None:
        dropped = [point for point in self.hook_points if point.name not in self.layouts]
        what = f"No axis of {listing(point.name for point in dropped)} follows the batch"
        if dropped and (not self.layouts or any(point.required for point in dropped)):
            raise InputError(f"{what}, so there is no row for each sample. Choose other layers.")
        if dropped:
            self.notes.append(f"{what}, so it was left out.")
        self.hook_points = [point for point in self.hook_points if point.name in self.layouts]
        self._alone = {name: self._alone[name] for name in self.layouts}

    def _sample_shape(self, name: str, outputs: Outputs) -> tuple[int, ...]:
        return tuple(self.layouts[name].by_sample(outputs[name], 1).shape[1:])

    def _find_features(self, other: Window | None, options: Options) -> None:
        given = options.feature_axis
        for name in given if isinstance(given, Mapping) else ():
            check_choice("layer, for feature_axis,", name, self.layouts)
        # A second length shows which axes vary. Hidden states have no need of that.
        modules = any(point.module for point in self.hook_points)
        longer = self._raw([other]) if other and modules else self._alone
        assumed = []
        for point in self.hook_points:
            name = point.name
            layout, shape = self.layouts[name], self.sample_shapes[name]
            second = self._sample_shape(name, longer)
            varying = [at for at, size in enumerate(shape) if second[at : at + 1] != (size,)]
            axis = given.get(name) if isinstance(given, Mapping) else given
            if axis is None or len(shape) == 1:
                seen = layout.without_batch(point.feature_axis, self._alone[name].ndim)
                if point.module is None and len(shape) == 2:  # hidden states are tokens by features
                    seen = 1
                axis, sure = find_feature_axis(shape, seen, varying)
                assumed += [] if sure else [f"{name}: axis {axis} of {shape}"]
            elif not -len(shape) <= axis < len(shape):
                raise InputError(
                    f"feature_axis={axis} does not fit layer {name!r}, where one sample "
                    f"has shape {shape}. Count axes from 0, without the batch axis."
                )
            self.layouts[name] = replace(layout, feature=axis % len(shape))
        if assumed:
            self.notes.append(
                f"Nothing shows which axis holds the features, so the usual one was taken for "
                f"{listing(assumed, 3)}. feature_axis= (--feature-axis) names another."
            )

    def _may_pad(self, short: Window, long: Window) -> bool:
        """Test padding on the most unequal pair, unless a wider one has passed already."""
        if not self.adapter.can_pad or self.batch_size == 1 or short.shape == long.shape:
            return self.adapter.can_pad and short.shape == long.shape
        least, most = self._padded_safely or (short.length + 1, 0)
        if least <= short.length and long.length <= most:
            return True
        alone = self._raw([short])
        try:
            padded = self._raw([short, long])
            for name in alone:
                values, real = self.arranged(name, padded[name], [short, long])
                expected, kept = self.arranged(name, alone[name], [short])
                self.adapter.can_pad &= self.close(values[0][real[0]], expected[0][kept[0]])
        except ModelError:
            self.adapter.can_pad = False
        if not self.adapter.can_pad:
            self.notes.append(
                "Padding changes this model's values, so only equal lengths shared a batch."
            )
        self._padded_safely = min(least, short.length), max(most, long.length)
        return self.adapter.can_pad

    def close(self, found: torch.Tensor, expected: torch.Tensor, slack: float = 1) -> bool:
        """Whether two outputs differ by no more than rounding."""
        rounding = torch.finfo(self.session.dtype or torch.float32).eps
        tolerance = max(slack * _TOLERANCE, 4 * rounding)
        if found.shape != expected.shape:
            return False
        found, expected = (t.cpu().double().nan_to_num(0, 0, 0) for t in (found, expected))
        return bool((found - expected).norm() <= tolerance * expected.norm())


def _trio(ordered: Sequence[Window]) -> list[Window]:
    """For trials: other content of the shortest window's shape, that window, and it far weaker.

    Beside louder company, a faint sample shows any statistic that is taken over the batch.
    """
    window = ordered[0]
    name, main = next(iter(window.inputs.items()))
    flipped = main.flatten().flip(0).view(main.shape)
    changes = flipped, main / 64 if main.is_floating_point() else flipped
    other, faint = (replace(window, inputs=window.inputs | {name: new}) for new in changes)
    for twin in (candidate for candidate in ordered if candidate.shape == window.shape):
        if not all(map(torch.equal, twin.inputs.values(), window.inputs.values())):
            return [twin, window, faint]
    return [other, window, faint]
