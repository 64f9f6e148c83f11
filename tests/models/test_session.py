"""The model session and the one check of its data, against plain torch."""

import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import Dataset

import repscope as rs
from repscope.core.factories import parse_factory
from repscope.data.readers.images import Picture
from repscope.models.checking import open_data
from repscope.models.session import ModelSession

# ruff: noqa: NPY002


def test_hooks_number_a_modules_calls_and_replace_its_input_or_output():
    twice = nn.Identity()
    session, x = ModelSession(nn.Sequential(twice, twice)), {"input": torch.ones(1)}
    with session.hook(lambda call: 10 * call.output + call.number, ["0"]):
        assert session.call(x).item() == 101
    with session.hook(lambda call: ((call.args[0] + 2,), {}), ["0"], before=True):
        assert session.call(x).item() == 5
    assert session.call(x).item() == 1


class Keeper(nn.Module):
    """Keeps and draws all that it can, even in eval mode."""

    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(1))

    def forward(self, x):
        self.count += 1
        self.last = x + random.random() + np.random.rand() + torch.rand(1)
        raise KeyboardInterrupt


def test_a_model_in_training_is_rewound_even_after_an_interruption():
    def draws():
        return random.random(), np.random.rand(), torch.rand(1).item()

    def seed():
        random.seed(1), np.random.seed(1), torch.manual_seed(1)

    session = ModelSession(model := Keeper())
    count, _, expected, _ = model.count, seed(), draws(), seed()
    with pytest.raises(KeyboardInterrupt), session.open(None, training=True):
        session.call({"x": torch.ones(1)})
    assert (model.count is count, count.item(), model.training) == (True, 0, True)
    assert not hasattr(model, "last")
    assert draws() == expected


def test_a_session_and_a_factory_draw_what_torchs_own_seeds_give(tmp_path):
    (tmp_path / "net.py").write_text("import torch\ndef make(): return torch.nn.Linear(3, 2)")
    session = ModelSession(f"{tmp_path}/net.py:make")
    with session.open("cpu", 7):
        drawn = torch.rand(4)
    torch.manual_seed(0)
    assert torch.equal(session.module.weight, nn.Linear(3, 2).weight)
    torch.manual_seed(7)
    assert torch.equal(drawn, torch.rand(4))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("a/b.py:make", (Path("a/b.py"), "make")),
        ("C:/my.py/b.py:make", (Path("C:/my.py/b.py"), "make")),
        ("~/b.py", (Path.home() / "b.py", None)),
        ("b.py:", (Path("b.py"), None)),
        ("org/model.python", None),
        ("chain.npy", None),
    ],
)
def test_what_names_a_factory(source, expected):
    assert parse_factory(source) == expected


class Items(Dataset):
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


@pytest.mark.parametrize("form", [list, Items])
def test_a_sample_is_not_checked_again_on_later_passes(form, monkeypatch):
    checks = Counter()
    monkeypatch.setattr(Picture, "check", lambda self: checks.update([id(self.content)]))
    samples = open_data(form([Image.new("L", (2, 2), shade) for shade in range(5)]), False)
    list(samples.read(0))
    after_one = dict(checks)
    assert len(list(samples.read(0))) == len(after_one) == 5
    assert checks == after_one


@pytest.mark.parametrize("form", [list, Items])
def test_a_repeated_id_and_an_empty_sample_are_found_in_any_form_of_data(form):
    rows = [{"id": f"s{i}", "x": torch.randn(3)} for i in range(40)]
    with pytest.raises(rs.InputError, match="more than one sample with the id 's3'"):
        rs.capture(nn.Identity(), form([*rows, rows[3]]))
    holed = form([*torch.randn(30, 3), None, *torch.randn(9, 3)])
    with pytest.raises(rs.InputError, match="30: is empty"):
        rs.capture(nn.Identity(), holed)
    found = rs.compare_on_the_fly(nn.Identity(), nn.Tanh(), holed, skip_bad=True)
    assert (found.meta["n"], found.meta["skipped"]) == (39, {"30": "is empty"})


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("wrap", [lambda net: net, nn.Sequential], ids=["whole", "part"])
def test_torchscript_is_refused_only_where_it_needs_hooks(wrap):
    model, x = wrap(torch.jit.script(nn.Tanh())), torch.randn(5, 1)
    with pytest.raises(rs.InputError, match="TorchScript modules take no hooks"):
        rs.capture(model, x)
    found, plain = (rs.effective_information(f, dim=1, sigma=1, L=1) for f in (model, torch.tanh))
    assert found.value == pytest.approx(plain.value, abs=0.02)
