"""What a store remembers of its capture, so that only the same one continues it."""

import contextlib
import hashlib
import inspect
from typing import Any

from repscope.capturing.job import Job
from repscope.core.progress import track
from repscope.data.inputs.digest import feed


def recipe(job: Job) -> dict[str, Any]:
    """The batch size and the device are left out: they do not change the values."""
    return {
        "model": _model_digest(job),
        "data": _data_digest(job),
        "layers": {name: layout.feature for name, layout in job.pipeline.layouts.items()},
        "layer order": list(job.widths),
        "pool": job.options.pool,
        "window": job.options.window,
        "sample_rate": job.adapter.record.get("sample_rate"),
        "processor": _processor_digest(job),
    }


def _model_digest(job: Job) -> str:
    """Weights, plain settings, and the source of the user's own classes."""
    digest = hashlib.sha256()
    module = job.model.module
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        feed(digest, (name, tensor))
    if job.model.is_transformers:
        config = job.model.config.to_diff_dict()
        feed(
            digest,
            sorted(
                (k, str(v))
                for k, v in config.items()
                if k not in ("_name_or_path", "transformers_version")
            ),
        )
        return digest.hexdigest()
    for part in module.modules():
        settings = [(k, v) for k, v in vars(part).items() if _is_plain(v) and not k.startswith("_")]
        feed(digest, (type(part).__qualname__, sorted(settings)))
    for kind in dict.fromkeys(type(part) for part in module.modules()):
        if not kind.__module__.startswith(("torch.", "transformers.")):
            with contextlib.suppress(OSError, TypeError):  # classes typed at a prompt have none
                feed(digest, inspect.getsource(kind))
    return digest.hexdigest()


def _data_digest(job: Job) -> str:
    digest = hashlib.sha256()
    for sample in track(job.samples.read(0), "Fingerprinting the data", job.samples.count):
        feed(digest, (sample.id, sample.value, sample.labels))
    return digest.hexdigest()


def _processor_digest(job: Job) -> str:
    """What it made of one sample, rounded so that another machine's arithmetic agrees."""
    digest = hashlib.sha256()
    for name, value in job.pipeline.example[0].inputs.items():
        summary = (
            f"{float(value.double().abs().mean()):.4g}" if value.is_floating_point() else value
        )
        feed(digest, (name, tuple(value.shape), summary))
    return digest.hexdigest()


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str)
