"""From a design and a user's data to an encoder, its examples and its objective."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset

from repscope.core.errors import InputError, listing
from repscope.core.types import Device
from repscope.core.version import __version__
from repscope.data.arrays import as_tensor
from repscope.data.readers.audio import Clip
from repscope.data.readers.images import Picture
from repscope.data.readers.samples import BadSampleError
from repscope.models.capture.job import Job
from repscope.models.checking import CheckedSamples
from repscope.models.options import Options
from repscope.models.session import ModelSession
from repscope.train.deep_infomax.architecture import architecture
from repscope.train.deep_infomax.checkpoints import checksum
from repscope.train.deep_infomax.encoder import CODE_DIM, LOCAL, ImageEncoder, channels_first
from repscope.train.deep_infomax.examples import Examples
from repscope.train.deep_infomax.loop import Loop
from repscope.train.deep_infomax.objective import DeepInfoMaxLoss
from repscope.train.deep_infomax.settings import Hyperparameters

TRAINING_SPLITS = ("train", "training")
# The global critic reads the paper's 8×8 map whole, and a larger one averaged down.
_MOST_POSITIONS = 64


def training_part(samples: CheckedSamples) -> CheckedSamples:
    """Data that names its splits is trained on the training split alone, to keep tests fair."""
    if not samples.listed:
        return samples
    kept = [s for s in samples.read(0) if str(s.labels.get("split")).lower() in TRAINING_SPLITS]
    if len(kept) in (0, samples.count):
        return samples
    note = f"Trained on the split 'train' alone: {len(kept):,} of {samples.count:,} samples."
    return replace(samples.only(kept), notes=(*samples.notes, note))


def image_model(samples: CheckedSamples, design: Hyperparameters) -> ModelSession:
    """The paper's encoder, shaped to the data. Its weights come from the global generator."""
    images = _images(samples)
    if (first := next(images, None)) is None:
        raise InputError("The data has no usable image. Check the files.")
    is_file, image = first
    channels, *size = channels_first(image[None]).shape[1:]
    if is_file:
        grey = all((other == other[..., :1]).all() for _, other in chain([first], images))
        channels, size = 1 if grey else 3, list(image.shape[:2])
    if design.image_size:
        size = [design.image_size] * 2
    return paper_model([channels, *size], design)


def paper_model(shape: list[int], design: Hyperparameters) -> ModelSession:
    encoder = ImageEncoder(shape, design.code_dim or CODE_DIM, resize=bool(design.image_size))

    def resized(value: Any) -> torch.Tensor:
        if hasattr(value, "convert"):
            value = value.convert("L" if shape[0] == 1 else "RGB")
        return encoder.prepare(_pixels(value)[None])[0]

    return ModelSession(encoder, resized if encoder.resize else None)


def open_examples(
    session: ModelSession,
    samples: CheckedSamples,
    design: Hyperparameters,
    device: Device,
    source: Any,
) -> Examples:
    """``source`` is the data as the user gave it."""
    local = design.local_layer or LOCAL
    axis = None if design.feature_axis is None else {local: design.feature_axis}
    options = Options(
        layers=[local, session.root], sample_rate=design.sample_rate, feature_axis=axis
    )
    with session.open(device, design.seed):
        job = Job(session, samples, options)
    if len(job.widths) != 2:
        raise InputError(
            f"local_layer={local!r} must name one layer before the output, and gives "
            f"{listing(list(job.widths)[:-1]) or 'none'}. Name exactly one."
        )
    session.module.to(session.device).eval()  # for good: it is trained there
    fresh = isinstance(source, Dataset) and not isinstance(source, IterableDataset)
    examples = Examples(job, fresh=fresh, prior=bool(design.gamma))
    if examples.varies and isinstance(session.module, ImageEncoder):
        raise InputError("The images differ in size. Give one for all: image_size= (--image-size).")
    return examples


def objective_shape(examples: Examples, design: Hyperparameters) -> dict[str, int]:
    with torch.enable_grad():
        features, code = examples.encode([0, 1])
    if not code.requires_grad:
        raise InputError(
            "No gradient leads from the encoder's output to a parameter, so it cannot be trained. "
            "Unfreeze some of it with requires_grad_(True)."
        )
    if design.beta and features.shape[1] == 1 and not isinstance(examples.encoder, ImageEncoder):
        raise InputError(
            f"Layer {design.local_layer!r} gives one vector for each sample, so it has no local "
            "features. Name a layer with positions or frames, or use alpha=1, beta=0."
        )
    return {
        "feature_dim": features.shape[2],
        "code_dim": code.shape[1],
        "positions": min(features.shape[1], _MOST_POSITIONS),
    }


def build_objective(shape: dict[str, Any], design: Hyperparameters) -> DeepInfoMaxLoss:
    return DeepInfoMaxLoss(
        **shape,
        alpha=design.alpha,
        beta=design.beta,
        gamma=design.gamma,
        objective=design.objective,
        critic=design.critic,
        units=design.critic_units,
        channels_last=True,
        seed=design.seed,
    )


def describe(
    session: ModelSession, samples: CheckedSamples, loop: Loop, design: Hyperparameters, own: bool
) -> dict[str, Any]:
    """What a saved model records about its run."""
    notes = [*samples.notes, *samples.rejects.notes]
    if loop.examples.varies:
        notes.append("The samples differ in size, so each batch was cropped to its smallest.")
    if loop.examples.squashed:
        notes.append("The code is the sigmoid of the encoder's output, to meet the prior.")
    return {
        "design": asdict(design),
        "image_shape": None if own else session.module.shape,
        "squashed": loop.examples.squashed,
        "digest": loop.examples.digest,
        "architecture": architecture(loop.examples) if own else None,
        "start": checksum(session.module.state_dict()) if own else None,
        "notes": notes,
        "run": {
            "model": session.name,
            "data": samples.name,
            "n": len(loop.examples),
            "steps_per_epoch": loop.per_epoch,
            "arithmetic": str(loop.dtype).removeprefix("torch."),
            "device": loop.device.type,
            "trained_with": __version__,
        },
    }


def _images(samples: CheckedSamples) -> Iterator[tuple[bool, torch.Tensor]]:
    """The readable images, each after whether it is a file. The rest are reported later."""
    for _, sample in samples.usable():
        value = sample.value
        if isinstance(value, str | Clip):
            raise InputError(
                "The paper's encoder takes images. For text or audio, pass your own encoder= and "
                "its local_layer=."
            )
        with suppress(BadSampleError):
            is_file = isinstance(value, Picture)
            yield is_file, _pixels(value.read() if is_file else value)


def _pixels(value: Any) -> torch.Tensor:
    """The image in a sample, which may come with its labels."""
    if isinstance(value, tuple):
        value = value[0]
    elif isinstance(value, dict):
        value = max(value.values(), key=np.size)
    return as_tensor(value, "An image")
