from typing import Annotated, Any, cast

import typer

import repscope as rs
from repscope.core.errors import InputError


def run(
    *,
    layers: Annotated[int, typer.Option(help="The number of layers in each model.")],
    width: Annotated[int, typer.Option(help="Their width.")],
    rows: Annotated[float, typer.Option(help="The number of samples or tokens, such as 1e8.")],
    longest: Annotated[int, typer.Option(help="The most tokens in one sample.")] = 1,
    memory: Annotated[
        float | None, typer.Option(help="GB free on each device. By default, what is free here.")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
) -> None:
    """Work out the operations, memory and traffic of comparing two models, without running it."""
    if memory is not None and not 0.001 <= memory < 1e6:
        raise InputError(f"--memory is in GB, such as 80, and not {memory:g}.")
    free = None if memory is None else memory * 1e9
    print(rs.plan(layers, width, rows, longest=longest, memory=free, device=cast(Any, device)))
