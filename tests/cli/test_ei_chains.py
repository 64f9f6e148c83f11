"""Three states that mix and one that stays: 0.81 bits, and 1 bit once the three are grouped."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

MICRO = 2 - 0.75 * math.log2(3)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = np.array([[1, 1, 1, 0]] * 3 + [[0, 0, 0, 3]])
    np.savetxt("weights.csv", weights, delimiter=",", fmt="%d")
    np.savetxt("matrix.csv", weights / 3, delimiter=",")


def ei(cli, *words):
    done = cli("ei", *words, "-o", "out.csv")
    assert done.exit_code == 0, done.stderr
    return list(pd.read_csv("out.csv").ei)


def test_a_matrix_and_its_weights_give_the_same(cli):
    assert ei(cli, "matrix.csv") == pytest.approx([MICRO])
    assert ei(cli, "weights.csv", "--kind", "weights") == pytest.approx([MICRO])


@pytest.mark.parametrize("grouping", ["search", "a, a, a, b"])
def test_grouping_adds_the_macro_scale(cli, grouping):
    assert ei(cli, "matrix.csv", "--grouping", grouping) == pytest.approx([MICRO, 1])


def test_steps_are_paired_only_within_a_trajectory(cli):
    Path("runs.csv").write_text(
        "run,state\n" + "".join(f"{r},{'ab'[r % 2]}\n" * 5 for r in range(8))
    )
    assert ei(cli, "runs.csv", "--column", "state", "--trajectory", "run") == pytest.approx([1])


def test_rows_that_do_not_sum_to_one_are_refused(cli):
    done = cli("ei", "weights.csv")
    assert done.exit_code == 2
    assert "sum" in done.stderr


def test_the_input_is_not_written_over(cli):
    before = Path("matrix.csv").read_text()
    assert cli("ei", "matrix.csv", "-o", "matrix.csv").exit_code == 2
    assert Path("matrix.csv").read_text() == before
