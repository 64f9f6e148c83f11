import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import repscope as rs
from tests.distributed import jobs


def assert_same_capture(found, expected):
    assert found[0] == expected[0]
    pd.testing.assert_frame_equal(found[1], expected[1])
    torch.testing.assert_close(found[2], expected[2], atol=1e-6, rtol=0)
    assert found[3] == expected[3]


def succeeded(outcomes):
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes


@pytest.mark.parametrize("size", [2, 3])
def test_ranks_capture_what_one_process_does_and_repeat_no_sample(ranks, tmp_path, size):
    expected, _ = jobs.captures(tmp_path / "alone")
    outcomes = succeeded(ranks(size, jobs.captures, tmp_path))
    for found, _ in outcomes:
        for name in expected:
            assert_same_capture(found[name], expected[name])
    assert list(expected["bad"][3]) == ["13", "28", "29"]
    # Every rank tries the model on the first eight samples.
    shares = [
        [place for place in seen if place >= 8 and place.is_integer()] for _, seen in outcomes
    ]
    assert all(shares)
    assert sorted(place for share in shares for place in share) == list(range(8, 101))
    assert not list((tmp_path / "a").glob("*.partial"))


@pytest.fixture(scope="module")
def analysed_alone(tmp_path_factory):
    return jobs.analyses(tmp_path_factory.mktemp("alone"))


@pytest.mark.parametrize("size", [2, 3])
def test_ranks_measure_what_one_process_does(ranks, tmp_path, size, analysed_alone):
    for found in succeeded(ranks(size, jobs.analyses, tmp_path)):
        for name, (table, shared_by) in found.items():
            expected = analysed_alone[name][0]
            pd.testing.assert_frame_equal(table, expected, atol=1e-6, rtol=1e-6, obj=name)
            assert shared_by == size, name


@pytest.mark.parametrize(
    ("culprit", "how", "resumed_by"), [(1, "dies", 3), (0, "dies", 1), (1, "raises", 2)]
)
def test_a_lost_rank_ends_the_job_and_any_number_resume(ranks, tmp_path, culprit, how, resumed_by):
    store = tmp_path / "store"
    survivor = ranks(2, jobs.troubled_capture, store, culprit, how)[1 - culprit]
    assert isinstance(survivor, rs.RankError if how == "dies" else rs.InputError)
    assert ("on fire" if how == "raises" else "Run the same command again") in str(survivor)
    with pytest.raises(rs.InputError, match="unfinished"):
        rs.load(store)
    done = json.loads((store / "manifest.json").read_text())["samples_done"]
    outcomes = succeeded(ranks(resumed_by, jobs.troubled_capture, store, None, ""))
    expected = jobs.captured(rs.capture(jobs.Tokens(), jobs.sequences(200)))
    assert_same_capture(outcomes[0][0], expected)
    # The first eight are tried, and eight more check the store.
    assert done > 0
    assert len({place for _, seen in outcomes for place in seen} & set(range(8, done))) <= 8
    assert not list(store.glob("*.partial"))


def test_a_rank_that_dies_between_calls_is_noticed(ranks):
    survivor, dead = ranks(2, jobs.dies_between_calls)
    assert (type(survivor), dead) == (rs.RankError, "died")


def test_a_stream_that_shuffles_is_refused_rather_than_half_repeated(ranks, tmp_path):
    for error in ranks(2, jobs.shuffled_stream, tmp_path / "shared"):
        assert "another order" in str(error)
    assert len(set(jobs.shuffled_stream(tmp_path / "alone").ids)) == 60


def test_a_training_scripts_stores_and_batch_norm(ranks, tmp_path):
    first, second = succeeded(ranks(2, jobs.training_script, tmp_path))
    assert [len(rs.load(tmp_path / name)) for name in ("own-0", "own-1", "first")] == [9, 9, 9]
    torch.testing.assert_close(second[0], first[1])
    assert not torch.allclose(second[0], second[1])
    assert second[2]


def test_a_process_group_can_be_made_again(ranks, tmp_path):
    assert ranks(2, jobs.two_process_groups, tmp_path) == [([9, 9, 9], ["2"])] * 2


def test_bad_input_in_one_ranks_share_is_named_on_all(ranks):
    for error in ranks(2, jobs.not_finite):
        assert isinstance(error, rs.InputError)
        assert "infinity at row 299999, column 3" in str(error)


def test_calls_that_ranks_do_not_share_neither_hang_nor_mix(ranks, tmp_path):
    first, second = succeeded(ranks(2, jobs.independent_calls, tmp_path / "store"))
    assert len(first[0]) == 1
    assert "Not every rank called geometry" in first[0][0]
    assert first[1] == first[2] != second[1] == second[2]
    assert "different data" in first[3]
    assert not (tmp_path / "store").exists()


def test_gather_joins_unequal_and_empty_shards_and_drops_a_samplers_padding(ranks):
    whole = rs.capture(jobs.Tokens(), jobs.sequences(10), pool="none", labels=range(10))
    x = np.arange(20.0).reshape(-1, 2)
    for acts, arrays, ids, once in succeeded(ranks(3, jobs.gathered, [0, 7, 7, 10])):
        assert_same_capture(acts, jobs.captured(whole))
        assert np.array_equal(arrays, x)
        assert sorted(ids) == list(range(10))
        assert np.array_equal(once, x[ids])


def test_torchrun_writes_one_result_and_prints_it_once(tmp_path, cli):
    (tmp_path / "net.py").write_text(
        "from torch import nn\ndef make(): return nn.Sequential(nn.Linear(4, 9), nn.Tanh())"
    )
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(77, 4)).astype("float32"))
    words = ["compare", f"{tmp_path}/net.py:make", "--data", tmp_path / "x.npy", "-o"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*torchrun, "-m", "repscope", *words, tmp_path / "ranks.csv"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert done.stdout == cli(*words, tmp_path / "alone.csv").stdout
    assert done.stderr.count("Wrote") == 1
    pd.testing.assert_frame_equal(*(pd.read_csv(tmp_path / f"{n}.csv") for n in ("ranks", "alone")))
