"""CKA that gradients flow through, for distillation."""

import math

import torch

from repscope.core.errors import InputError, UndefinedError


def cka(x: torch.Tensor, y: torch.Tensor, *, debiased: bool = True) -> torch.Tensor:
    """Linear CKA of two batches, as a scalar. It is a similarity: minimise ``1 - cka(x, y)``.

    Rows are samples, and further axes are flattened. The products are taken in float64 where the
    device has it, whatever autocast says; they are small beside the network that made the batch.

    Args:
        x, y: Two batches with the same rows, of any widths.
        debiased: Small batches inflate the biased form, which a student can then raise just by
            spreading its rows evenly. The debiased form needs 4 rows.

    Returns:
        A scalar of at most 1 that gradients flow through, in float32 or the inputs' wider type.

    Raises:
        InputError: If the batches differ in rows, have too few, or hold NaN or infinity.
        UndefinedError: If a side is constant, where there is no gradient to follow either, or
            its rows are such that the debiased form is 0 over 0.

    Example:
        >>> import torch
        >>> import repscope as rs
        >>> teacher = torch.randn(32, 8, generator=torch.Generator().manual_seed(0))
        >>> round(float(rs.losses.cka(3 * teacher.flip(1), teacher)), 4)  # scaled and reordered
        1.0
    """
    x, y = torch.as_tensor(x), torch.as_tensor(y)
    # A teacher's stored features may still be in main memory.
    x, y = (x.to(y.device), y) if x.is_cpu else (x, y.to(x.device))
    fewest = 4 if debiased else 2
    if x.shape[:1] != y.shape[:1] or x.ndim == 0 or len(x) < fewest:
        raise InputError(
            f"cka needs the same number of rows on both sides, at least {fewest}, and got shapes "
            f"{tuple(x.shape)} and {tuple(y.shape)}. Drop a last batch that is smaller."
        )
    result = torch.promote_types(torch.result_type(x, y), torch.float32)
    with torch.autocast(x.device.type, enabled=False):
        x, y = _centred(x, "x"), _centred(y, "y")
        n = len(x)
        if n * n <= x.shape[1] * y.shape[1]:
            gram_x, gram_y = x @ x.T, y @ y.T
            totals = [(gram_x * gram_y).sum(), gram_x.square().sum(), gram_y.square().sum()]
        else:
            totals = [(a.T @ b).square().sum() for a, b in ((x, y), (x, x), (y, y))]
        xy, xx, yy = totals
        if debiased:
            a, b = x.square().sum(1), y.square().sum(1)
            xy, xx, yy = (
                total - n / (n - 2) * u @ v + u.sum() * v.sum() / ((n - 1) * (n - 2))
                for total, (u, v) in zip(totals, ((a, b), (a, a), (b, b)), strict=True)
            )
            if (xx <= 1e-11 * totals[1]) | (yy <= 1e-11 * totals[2]):
                raise UndefinedError(
                    "A side's rows are all equally far apart, or only one differs."
                )
        return (xy / (xx * yy).sqrt()).to(result)


def _centred(rows: torch.Tensor, name: str) -> torch.Tensor:
    rows = rows.reshape(len(rows), -1).to(torch.float32 if rows.is_mps else torch.float64)
    rows = rows - rows[:1].detach()
    peak = float(rows.detach().abs().max())
    if not math.isfinite(peak):
        row = int((~rows.isfinite()).any(1).nonzero()[0])
        raise InputError(
            f"{name} holds NaN or infinity at row {row}. Check the model that made it."
        )
    if peak == 0:
        raise UndefinedError(f"All rows of {name} are alike, so its CKA is undefined.")
    return (rows - rows.mean(0)) / peak
