import json
from pathlib import Path

import pandas as pd
import pytest

MAPS = """
import torch
from torch import nn
def sign(): return torch.sign
def net(): return nn.Sequential(nn.Flatten(), nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 1))
def number(): return 3
def direct(x): return x
"""


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("maps.py").write_text(MAPS)


@pytest.mark.parametrize("sigma", ["0.01", "0.01,0.02", "2e-4,1e-4;1e-4,2e-4"])
def test_two_signs_carry_two_bits(cli, sigma):
    done = cli(
        "ei", "maps.py:sign", "--dim", 2, "--sigma", sigma, "-L", 1, "--bits", "-o", "a.json"
    )
    assert done.exit_code == 0
    assert "Effective information of maps.py:sign" in done.stdout
    (row,) = json.loads(Path("a.json").read_text())["table"]
    assert row["low"] <= 2 <= row["high"] < 2.1


def test_the_jacobians_note_goes_to_standard_error(cli):
    done = cli("ei", "maps.py:sign", "--dim", 1, "--sigma", 0.1, "--L", 1, "--method", "jacobian")
    assert "Sampling disagrees" in done.stderr
    assert "jacobian" in done.stdout


def test_each_layer_gets_a_row(cli):
    cli("ei", "maps.py:net", "--per-layer", "--dim", "1,2", "--sigma", 0.1, "-L", 1, "-o", "a.csv")
    assert list(pd.read_csv("a.csv").modules) == ["Linear + Tanh", "Linear"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("maps.py:sign --dim 1", "needs --sigma"),
        ("maps.py:sign --dim 1 --sigma 0 -L 1", "sigma must be above 0"),
        ("maps.py:sign --dim 1 --sigma low -L 1", "--sigma takes numbers"),
        ("maps.py:sign --dim 1,2 --sigma 1 -L 1", "only with --per-layer"),
        ("maps.py:sign --dim 1 --sigma 1 -L 1 --per-layer", "not a torch.nn.Module"),
        ("maps.py:net --dim 2 --sigma 1 -L 1 --per-layer --method jacobian", "by sampling"),
        ("maps.py:number --dim 1 --sigma 1 -L 1", "return the function or module"),
        ("maps.py:direct --dim 1 --sigma 1 -L 1", "takes arguments"),
        ("maps.py --dim 1 --sigma 1 -L 1", "Name the function"),
        ("maps.py:sign --grouping search", "is a map"),
        ("matrix.csv --sigma 1", "read as a discrete system"),
    ],
)
def test_a_mistake_gets_a_message(cli, words, message):
    done = cli("ei", *words.split())
    assert done.exit_code == 2
    assert message in done.stderr
