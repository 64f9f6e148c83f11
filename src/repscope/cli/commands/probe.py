from pathlib import Path
from typing import Annotated

import typer

import repscope as rs
from repscope.cli.options import DATA_HELP, MODEL_HELP, CaptureOptions, Groups, Out, Seed, Split
from repscope.cli.terminal import check_before_work, deliver
from repscope.core.errors import InputError


def run(
    source: Annotated[str, typer.Argument(help=f"{MODEL_HELP} Or a store or file of activations.")],
    data: Annotated[Path | None, typer.Argument(help=DATA_HELP)] = None,
    *,
    target: Annotated[list[str], typer.Option(help="The labels to read, with commas.")],
    groups: Groups = None,
    split: Split = None,
    out: Out = None,
    kind: Annotated[
        str, typer.Option(help="linear; or the non-linear mlp, or attention with --pool none.")
    ] = "linear",
    hidden: Annotated[int, typer.Option(help="The hidden units of the mlp.")] = 64,
    task: Annotated[str, typer.Option(help="auto, classification or regression.")] = "auto",
    folds: Annotated[
        int | None, typer.Option(min=3, help="By default 5, or one for each of under 10 groups.")
    ] = None,
    components: Annotated[
        bool, typer.Option("--components", help="Add scores by principal components kept.")
    ] = False,
    seed: Seed = 0,
    running: CaptureOptions,
) -> None:
    """Measure how well a label can be read from each layer."""
    if components and kind != "linear":
        raise InputError("--components uses the linear probe. Leave out --kind.")
    check_before_work(out, [source, data], running.column, running.root)
    with rs.show_progress():
        target = running.targets(source, data, target)
        (acts,) = running.open([source], data, [*target, groups, split])
        question = acts, target, groups, split
        device = running.device
        results: list[rs.Result] = [
            rs.probe(
                *question,
                kind=kind,
                hidden=hidden,
                task=task,
                folds=folds,
                seed=seed,
                device=device,
            )
        ]
        if components:
            results.append(
                rs.probe_components(*question, task=task, folds=folds, seed=seed, device=device)
            )
    deliver(rs.Report(results), out)
