"""``rs.compare_on_the_fly``."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from typing import Any

import torch

from repscope.analyses.similarity.catalogue import choose_measures
from repscope.analyses.similarity.compare import compare
from repscope.analyses.similarity.comparison import ComparisonJob, ComparisonSettings
from repscope.analyses.similarity.result import Comparison
from repscope.analyses.similarity.scoring import score_comparison
from repscope.analyses.similarity.tabulating import comparison_result, grid_pairs
from repscope.core.errors import InputError, listing
from repscope.core.globs import layer_patterns
from repscope.core.registry import Measure
from repscope.data.readers.opening import open_samples
from repscope.data.readers.samples import Rejects
from repscope.distributed.group import (
    current_group,
    memory_budget,
    working_in,
)
from repscope.distributed.roll_call import roll_call
from repscope.engine.layer import measuring_device
from repscope.engine.precision import exact_products
from repscope.models.capture.capture import agree_on, in_memory
from repscope.models.capture.job import Job, Options
from repscope.models.capture.replay import expected_sources, first_run, steady
from repscope.models.loading import load_model
from repscope.models.session import borrowed, synchronised

_NEEDS_STORES = "Capture both models into stores, and use rs.compare (repscope compare)."


def compare_on_the_fly(
    a: Any,
    b: Any,
    data: Any,
    measures: str | Sequence[str] = ("cka_debiased", "cka"),
    *,
    layers: str | Sequence[str | int] | None = None,
    layers_b: str | Sequence[str | int] | None = None,
    pool: str = "mean",
    keep: bool = False,
    batch_size: int = 32,
    processor: Any = None,
    processor_b: Any = None,
    column: str | None = None,
    root: str | PathLike[str] | None = None,
    window: bool | float = False,
    sample_rate: int | None = None,
    feature_axis: int | Mapping[str, int] | None = None,
    skip_bad: bool = False,
    trust_remote_code: bool = False,
    **options: Any,
) -> Comparison:
    """Compare two models as ``rs.capture`` and ``rs.compare`` would, without keeping any rows.

    The models run once for the layers' means, and again for each pass of products.

    Args:
        a: An ``nn.Module``, a Hugging Face name or folder, or ``"file.py:factory"``.
        b: The other model, or None for ``a`` to meet itself.
        data: What ``rs.capture`` takes. It must give the same samples each time that it is read.
        measures: Any of linear CKA, HSIC and the CCA, regression, shape and matching families.
        layers: The layers of both models, or of ``a`` if ``layers_b`` is given.
        pool: ``"none"`` for a row for each token. A sample's rows are treated as dependent.
        keep: Hold the rows after all, and run each model once, if they fit in a third of the memory
            that is free.
        processor: For both models, or for ``a`` if ``processor_b`` is given.
        **options: Those of ``rs.compare``, such as ``device``.

    The other arguments are those of ``rs.capture``.
    """
    if refused := options.keys() & {"groups", "permutations", "intervals"}:
        raise InputError(f"{listing(sorted(refused))} cannot be had on the fly. {_NEEDS_STORES}")
    chosen, settings = choose_measures(measures), ComparisonSettings.of(options)
    if not keep:
        _check_streams(chosen, settings)
    sides = [(a, layers, processor)]
    if b is not None:
        sides += [(b, layers if layers_b is None else layers_b, processor_b or processor)]
    own = Options(
        pool=pool,
        batch_size=batch_size,
        window=window,
        sample_rate=sample_rate,
        feature_axis=feature_axis,
    )
    with (
        roll_call(f"compare_on_the_fly of {len(sides)} models") as present,
        exact_products(),
        ExitStack() as stack,
    ):
        rejects, jobs = Rejects(skip_bad), []
        samples = steady(open_samples(data, rejects, column=column, root=root))
        for model, patterns, prepare in sides:
            loaded = load_model(model, prepare, trust_remote_code=trust_remote_code)
            stack.enter_context(synchronised(model, present))
            place = stack.enter_context(borrowed(loaded.module, settings.device, settings.seed))
            found = replace(rejects, reasons=dict(rejects.reasons))
            jobs.append(
                Job(loaded, samples, found, replace(own, layers=layer_patterns(patterns)), place)
            )
        device = measuring_device(settings.device)
        asked = [m.name for m in chosen], replace(settings, device="auto", kernel=None), keep
        stack.enter_context(working_in(agree_on(jobs, present, asked)))
        if keep and _may_keep(jobs):
            held = [in_memory(job) for job in jobs]
        else:
            return replace(_streamed(jobs, chosen, settings, device), sources=samples.files)
    return compare(held[0], held[1] if held[1:] else None, measures, **options)


def _may_keep(jobs: Sequence[Job]) -> bool:
    counted = jobs[0].samples.count is not None
    return counted and sum(job.nbytes for job in jobs) <= memory_budget(torch.device("cpu"))


def _check_streams(measures: Sequence[Measure], settings: ComparisonSettings) -> None:
    unfit = [measure.name for measure in measures if not measure.needs.streams]
    unfit += ["A kernel of your own"] * bool(settings.kernel)
    unfit += ["The gram route"] * (settings.route == "gram")
    if unfit:
        raise InputError(
            f"{unfit[0]} needs all rows at hand, so it cannot be had on the fly. Use cka_debiased, "
            "or fewer samples with rs.capture and rs.compare."
        )


def _streamed(
    jobs: Sequence[Job],
    measures: Sequence[Measure],
    settings: ComparisonSettings,
    device: torch.device,
) -> Comparison:
    _check_streams(measures, settings)
    settings = replace(settings, route="covariance")
    pairs, expected = grid_pairs([len(job.widths) for job in jobs]), expected_sources(jobs, device)
    for measure in measures:
        measure.needs.check_size(measure.name, expected[0].n, max(s.dim for s in expected))
        measure.needs.check_memory(expected, pairs, settings)
    for job in jobs:
        if not job.pipeline.repeatable:
            raise InputError(
                f"{job.model.name} gives other values on each call, even in eval mode, and on the "
                f"fly it runs more than once. {_NEEDS_STORES}"
            )
        job.keep_on(device)

    layers, sizes = first_run(jobs, device)
    comparison = ComparisonJob(
        layers,
        pairs,
        sizes if len(sizes) < layers[0].n else None,
        settings,
        ranks=current_group().record,
    )
    scores = score_comparison(comparison, measures)
    described = [job.describe() for job in jobs]
    notes = dict.fromkeys(note for meta in described for note in meta.pop("notes"))
    samples = {"samples": len(sizes)} if len(sizes) < comparison.n else {}
    records = [
        meta | samples | {"n": comparison.n, "layers": list(job.widths), "on_the_fly": True}
        for meta, job in zip(described, jobs, strict=True)
    ]
    result = comparison_result(records, comparison, measures, scores)
    return replace(result, notes=(*notes, *result.notes))
