import pytest
import torch

import repscope as rs
from tests import plain


@pytest.mark.parametrize("shape", [(50, 4, 3), (8, 30, 20)], ids=["tall", "wide"])
@pytest.mark.parametrize("debiased", [True, False])
def test_value_and_gradient(rng, shape, debiased):
    x, y = (torch.tensor(z, requires_grad=True) for z in plain.related(rng, *shape))
    expected = plain.MEASURES["cka_debiased" if debiased else "cka"](x.detach(), y.detach())
    assert rs.losses.cka(x, y, debiased=debiased).item() == pytest.approx(expected)
    assert torch.autograd.gradcheck(
        lambda *z: rs.losses.cka(*z, debiased=debiased), (x, y), fast_mode=True
    )


def test_half_precision_under_autocast(rng):
    x, y = (torch.tensor(20 * z + 1000).half().requires_grad_() for z in plain.related(rng))
    with torch.autocast("cpu"):
        value = rs.losses.cka(x, y)
    value.backward()
    assert value.item() == pytest.approx(
        plain.MEASURES["cka_debiased"](x.detach(), y.detach()), abs=1e-6
    )
    assert x.grad.isfinite().all()


def test_a_student_learns_its_teacher():
    inputs, student = torch.randn(64, 10), torch.nn.Linear(10, 4)
    optimiser = torch.optim.Adam(student.parameters(), 0.05)
    for _ in range(100):
        optimiser.zero_grad()
        (1 - rs.losses.cka(student(inputs), inputs[:, :3])).backward()
        optimiser.step()
    assert rs.similarity(student(inputs), inputs[:, :3]) > 0.99


def test_bad_batches():
    with pytest.raises(rs.UndefinedError, match="alike"):
        rs.losses.cka(torch.full((8, 3), 0.1), torch.randn(8, 3))
    with pytest.raises(rs.InputError, match="at least 4"):
        rs.losses.cka(torch.randn(3, 3), torch.randn(3, 3))
