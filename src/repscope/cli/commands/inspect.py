from pathlib import Path
from typing import Annotated

import typer

import repscope as rs
from repscope.cli.options import (
    DATA_HELP,
    MODEL_HELP,
    CaptureOptions,
    Groups,
    Out,
    Scores,
    Seed,
    Split,
)
from repscope.cli.terminal import check_before_work, deliver, say
from repscope.core.errors import InputError


def run(
    source: Annotated[str, typer.Argument(help=f"{MODEL_HELP} Or a store or file of activations.")],
    data: Annotated[Path | None, typer.Argument(help=DATA_HELP)] = None,
    *,
    out: Out = None,
    target: Annotated[
        list[str] | None, typer.Option(help="Labels to probe each layer for, with commas.")
    ] = None,
    cue: Annotated[
        str | None,
        typer.Option(help="A label that the model may rely on to predict the first target."),
    ] = None,
    information: Annotated[
        bool | None,
        typer.Option(
            help="Add each layer's information about the target, which is slow. On with --cue.",
            show_default=False,
        ),
    ] = None,
    classes: Annotated[
        str | None, typer.Option(help="With --cue: the classes in the outputs' order, with commas.")
    ] = None,
    output: Scores = None,
    color: Annotated[
        str | None, typer.Option(help="The label that colours the PCA scatter.")
    ] = None,
    groups: Groups = None,
    split: Split = None,
    seed: Seed = 0,
    running: CaptureOptions,
) -> None:
    """Report on each layer: geometry, similarity, probes, reliance and information."""
    check_before_work(out, [source, data], running.column, running.root)
    if not target and (cue or information):
        raise InputError("--cue and --information need --target too. Name the label with it.")
    with rs.show_progress():
        target = running.targets(source, data, target)
        (acts,) = running.open([source], data, [*target, groups, split, cue, color])
        report = rs.inspect(
            source,
            data,
            activations=acts,
            target=target or None,
            groups=groups,
            split=split,
            cue=cue,
            information=information,
            color=color,
            classes=classes and [name.strip() for name in classes.split(",")],
            output=output,
            seed=seed,
            **running.arguments(),
        )
    deliver(report, out)
    if target and not cue and information is None:
        say("For more, add --information, or --cue LABEL to see what the model relies on.")
