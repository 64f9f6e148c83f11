"""Options that several commands share."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import repscope as rs
from repscope.core.errors import InputError, check_choice
from repscope.core.text import column_key

Out = Annotated[
    Path | None,
    typer.Option("--out", "-o", help="Where to save: .html, .csv, .json, .png, .svg or .pdf."),
]
Seed = Annotated[int, typer.Option(help="Seeds everything random.")]
Groups = Annotated[
    str | None, typer.Option(help="A label whose rows depend on each other, such as speaker.")
]
MODEL_HELP = "A Hugging Face name or folder, or file.py:factory."
DATA_HELP = "A folder of audio or images, a table, a text file or an array file."


def _running(help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Running a model")


@dataclass(frozen=True)
class CaptureOptions:
    """The arguments of ``rs.capture``. A command that takes this gets each as an option."""

    layers: Annotated[
        list[str] | None,
        _running("A module's name or a glob; repeat for more.", "--layer", "--layers", "-l"),
    ] = None
    pool: Annotated[
        str, _running("mean, max, first, last, flatten, or none for a row for each token.")
    ] = "mean"
    batch_size: Annotated[int, _running("The most samples that run together.")] = 32
    device: Annotated[str, _running("auto, cpu, cuda or cuda:1.")] = "auto"
    column: Annotated[str | None, _running("The table's column of text or file names.")] = None
    root: Annotated[Path | None, _running("The folder that a table's file names start from.")] = (
        None
    )
    window: Annotated[bool, _running("Run samples that are too long in windows.", "--window")] = (
        False
    )
    window_size: Annotated[
        float | None, _running("Use windows of this many tokens or seconds.")
    ] = None
    sample_rate: Annotated[int | None, _running("The rate that your own module needs, in Hz.")] = (
        None
    )
    feature_axis: Annotated[
        int | None, _running("The axis of features in one sample's output.")
    ] = None
    skip_bad: Annotated[
        bool, _running("Leave out, and record, unusable samples.", "--skip-bad")
    ] = False
    trust_remote_code: Annotated[
        bool, _running("Run a Hugging Face model's own code.", "--trust-remote-code")
    ] = False

    def arguments(self) -> dict[str, Any]:
        arguments = asdict(self)
        size = arguments.pop("window_size")
        layers = [name for given in self.layers or () for name in given.split(",")]
        return arguments | {
            "layers": layers or None,
            "window": self.window if size is None else size,
        }

    def open(
        self, sources: list[str], data: Path | None, labels: Iterable[str | None] = ()
    ) -> "list[rs.Activations]":
        """Load each source that is a store or file, and capture each that is a model.

        ``labels`` are the names that the command will use, checked before a model runs.
        """
        models = [source for source in sources if is_model(source)]
        if models and data is None:
            raise InputError(
                f"There is no store or file of activations at {models[0]}. If it is a model, give "
                "the data to run it on too (for compare, with --data)."
            )
        if not models and (data is not None or self != CaptureOptions(device=self.device)):
            raise InputError(
                f"{sources[0]} holds activations, not a model, so data and the options for running "
                "a model do not apply. Leave them out, or name a model first."
            )
        if models == sources and (wanted := [name for name in labels if name]):
            known = rs.label_names(data, column=self.column, root=self.root)
            for name in wanted:
                check_choice("label column", column_key(name), list(map(column_key, known)))
        opened = {
            source: rs.capture(source, data, **self.arguments())
            if source in models
            else rs.load(source)
            for source in dict.fromkeys(sources)
        }
        return [opened[source] for source in sources]


def is_model(source: str) -> bool:
    path = Path(source)
    return not path.exists() or path.suffix == ".py" or (path / "config.json").exists()
