from pathlib import Path
from typing import Annotated

import typer

import repscope as rs
from repscope.cli.options import DATA_HELP, MODEL_HELP, CaptureOptions, Groups, Out, Seed
from repscope.cli.terminal import check_before_work, deliver


def run(
    source: Annotated[str, typer.Argument(help=f"{MODEL_HELP} Or a store or file of activations.")],
    data: Annotated[Path | None, typer.Argument(help=DATA_HELP)] = None,
    *,
    out: Out = None,
    target: Annotated[
        list[str] | None, typer.Option(help="A label to probe each layer for; repeat for more.")
    ] = None,
    color: Annotated[
        str | None, typer.Option(help="The label that colours the PCA scatter.")
    ] = None,
    groups: Groups = None,
    seed: Seed = 0,
    running: CaptureOptions,
) -> None:
    """Measure each layer's geometry, how alike the layers are, and what a probe can read."""
    check_before_work(out, [source, data])
    with rs.show_progress():
        (acts,) = running.open([source], data, [*(target or ()), groups, color])
        # Probes run first, so that a fault in the labels shows before the other work.
        probes = (
            [rs.probe(acts, target, groups, seed=seed, device=running.device)] if target else []
        )
        color = color or (target[0] if target else None)
        results: list[rs.Result] = [
            rs.geometry(acts, color=color, seed=seed, device=running.device),
            *probes,
        ]
        if len(acts.layers) > 1:
            results.append(
                rs.compare(acts, measures="cka_debiased", groups=groups, device=running.device)
            )
    deliver(rs.Report(results, title=f"Inside {acts.name}"), out)
