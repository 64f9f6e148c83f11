from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated, Any

import typer

import repscope as rs
from repscope.cli.options import DATA_HELP, MODEL_HELP, Groups, Seed
from repscope.cli.terminal import check_before_work, deliver, say
from repscope.core.errors import InputError

CHECKPOINT, MODEL = "checkpoint.safetensors", "model.safetensors"
LOSSES, REPORT = "losses.csv", "report.html"


class EvaluationName(StrEnum):
    linear = auto()
    mlp = auto()
    mine = auto()
    ndm = auto()


def _in(panel: str, help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel)


def run(
    data: Annotated[Path, typer.Argument(help=DATA_HELP)],
    *,
    out: Annotated[Path, typer.Option("--out", "-o", help="The run's folder.")],
    alpha: Annotated[float, _in("Objective", "The weight of the global term.")] = 0.0,
    beta: Annotated[float, _in("Objective", "The weight of the local term.")] = 1.0,
    gamma: Annotated[float, _in("Objective", "The weight of the uniform prior.")] = 0.1,
    objective: Annotated[str, _in("Objective", "infonce, jsd or dv.")] = "infonce",
    critic: Annotated[str, _in("Objective", "dot or concat.")] = "dot",
    critic_units: Annotated[int, _in("Objective", "The critics' width.")] = 128,
    code_dim: Annotated[int | None, _in("Encoder", "The code's width; 64 by default.")] = None,
    image_size: Annotated[int | None, _in("Encoder", "Scale images to this square.")] = None,
    encoder: Annotated[str | None, _in("Encoder", f"Your own. {MODEL_HELP}")] = None,
    local_layer: Annotated[str | None, _in("Encoder", "Its layer of local features.")] = None,
    feature_axis: Annotated[int | None, _in("Encoder", "That layer's axis of features.")] = None,
    sample_rate: Annotated[int | None, _in("Encoder", "The rate that it needs, in Hz.")] = None,
    epochs: Annotated[int, _in("Training", "Passes over the data, in all.")] = 20,
    batch_size: Annotated[int, _in("Training", "The most samples in a step.")] = 64,
    learning_rate: Annotated[float, _in("Training", "Adam's.")] = 1e-3,
    precision: Annotated[str, _in("Training", "auto, float32, bfloat16 or float16.")] = "auto",
    checkpoint_every: Annotated[
        int | None, _in("Training", "Steps between checkpoints; an epoch's by default.")
    ] = None,
    device: Annotated[str, _in("Training", "auto, cpu, cuda or cuda:1.")] = "auto",
    evaluate: Annotated[bool, typer.Option(help="End with the paper's evaluations.")] = True,
    measures: Annotated[
        list[EvaluationName] | None,
        typer.Option(
            "--measure", help="One of those evaluations; repeat for more. All by default."
        ),
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="The label to classify; by default, 'label' if it exists.")
    ] = None,
    groups: Groups = None,
    column: Annotated[str | None, typer.Option(help="The table's column of file names.")] = None,
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="Leave out, and record, unusable samples.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Start afresh, replacing an earlier run's files.")
    ] = False,
    seed: Seed = 0,
) -> None:
    """Learn a representation with Deep InfoMax, and report on it. Run it again to resume."""
    out = out.expanduser()
    for name in (CHECKPOINT, MODEL, LOSSES, REPORT):
        check_before_work(out / name, [data, encoder], column, formats=False)
    _check_folder(out, overwrite)
    dim = rs.DeepInfoMax(
        alpha,
        beta,
        gamma,
        objective=objective,
        critic=critic,
        critic_units=critic_units,
        code_dim=code_dim,
        image_size=image_size,
        encoder=encoder,
        local_layer=local_layer,
        feature_axis=feature_axis,
        sample_rate=sample_rate,
        seed=seed,
        device=device,
    )
    with rs.show_progress():
        dim.fit(
            data,
            epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            precision=precision,
            checkpoint=out / CHECKPOINT,
            checkpoint_every=checkpoint_every,
            overwrite=overwrite,
            watch=True,
            column=column,
            skip_bad=skip_bad,
        )
        say(f"Wrote {dim.save(out / MODEL, overwrite=True)}")
        dim.history.save(out / LOSSES)
        assert dim.monitor is not None
        results: list[rs.Result] = [dim.history, dim.monitor.history]
        # Written now too, so that an evaluation that fails does not cost the rest.
        rs.Report(results).save(out / REPORT)
        if evaluate:
            chosen = [measure.value for measure in measures or ()]
            reading = {"column": column, "skip_bad": skip_bad}
            results.append(dim.evaluate(data, target, measures=chosen, groups=groups, **reading))
    deliver(rs.Report(results, title=f"Deep InfoMax on {data.resolve().name}"), out / REPORT)


def _check_folder(out: Path, overwrite: bool) -> None:
    """A checkpoint vouches for the files beside it, since ``fit`` resumes only its own run."""
    taken = [name for name in (MODEL, LOSSES, REPORT) if (out / name).exists()]
    if taken and not overwrite and not (out / CHECKPOINT).exists():
        raise InputError(
            f"{out} holds {taken[0]}, and no checkpoint to resume. Choose another folder, or "
            "replace it with --overwrite."
        )
