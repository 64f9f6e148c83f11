"""Noticing rows that stand twice on both sides, which look like agreement to every measure."""

import torch

from repscope.analyses.similarity.comparison import ComparisonJob
from repscope.core.errors import counted

_ROWS, _COLUMNS = 10_000, 64


def repeats_note(comparison: ComparisonJob) -> tuple[str, ...]:
    """Looks at the first rows, and some columns, of the first and last layers that vary."""
    layers = [layer for layer in comparison.layers if not layer.constant and layer.dim >= 8]
    if comparison.grouped or not layers:
        return ()
    generator = torch.Generator().manual_seed(0)
    keys = []
    for layer in (layers[0], layers[-1]):
        columns = slice(0, layer.dim, max(1, layer.dim // _COLUMNS))
        block = layer.centred(slice(0, min(layer.n, _ROWS)), columns)
        directions = torch.randn(block.shape[1], 3, generator=generator, dtype=torch.float64)
        typical = block[:: 1 + len(block) // 64].abs().median() + 1e-4
        # One input run in two batches differs by rounding.
        keys.append((block @ directions.to(block.device) / typical * 100).round().long())
    mixers = torch.randint(2**62, (6,), generator=generator)
    rows = (torch.cat(keys, 1).cpu() * mixers).sum(1)
    if not (repeats := len(rows) - len(rows.unique())):
        return ()
    return (
        f"Both sides have about {counted(repeats, 'repeated row')} among {len(rows):,}. Copies of "
        "one sample raise every score, most with few rows and wide layers. Drop them, or give "
        "them one group with groups=.",
    )
