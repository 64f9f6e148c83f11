import errno
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from filelock import FileLock
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import repscope as rs
from repscope.data.store import writer

X = torch.arange(200.0).view(50, 4).sin()


def model(stop_after=None, seed=0):
    """The model, and a list that holds the size of each batch it has seen."""
    torch.manual_seed(seed)
    net, batches = nn.Sequential(nn.Linear(4, 3), nn.Tanh()), []

    def count(module, inputs):
        if batches.count(5) == stop_after:
            raise KeyboardInterrupt
        batches.append(len(inputs[0]))

    net.register_forward_pre_hook(count)
    return net, batches


@pytest.fixture
def unfinished(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        rs.capture(model(stop_after=4)[0], X, batch_size=5, out=tmp_path / "store")
    return tmp_path / "store"


@pytest.mark.parametrize(
    "data", [X, DataLoader(TensorDataset(X), 8, shuffle=True)], ids=["array", "loader"]
)
def test_an_interrupted_capture_is_never_read_and_resumes_where_it_stopped(unfinished, data):
    with pytest.raises(rs.InputError, match=r"unfinished.*20 samples"):
        rs.load(unfinished)
    net, batches = model()
    acts = rs.capture(net, data, batch_size=5, out=unfinished)
    assert batches.count(5) == 6
    assert acts.ids == list(range(50))
    assert torch.equal(acts["1"], rs.capture(net, X, batch_size=5)["1"])


def changed_last_row():
    x = X.clone()
    x[-1, -1] += 1
    return x


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model": model(seed=1)[0]}, "model"),
        ({"data": changed_last_row()}, "data"),
        ({"data": X[:40]}, "data"),
        ({"labels": range(50)}, "data"),
        ({"pool": "max"}, "pool"),
        ({"layers": ["0"]}, "layers"),
    ],
)
def test_another_capture_is_refused_and_changes_nothing(unfinished, change, named):
    before = {path: path.read_bytes() for path in unfinished.glob("[!.]*")}
    with pytest.raises(rs.InputError, match=f"differs from this one in: {named}"):
        rs.capture(**{"model": model()[0], "data": X, "out": unfinished, **change})
    assert before == {path: path.read_bytes() for path in unfinished.glob("[!.]*")}


def test_the_same_weights_behaving_otherwise_are_refused(unfinished):
    steered = model()[0]
    steered[0].register_forward_hook(lambda module, inputs, output: output + 0.1)
    with pytest.raises(rs.InputError, match="same weights now give other values"):
        rs.capture(steered, X, out=unfinished)


def test_a_finished_store_is_reused_and_outlives_a_failed_replacement(tmp_path):
    out = tmp_path / "store"
    first = rs.capture(model()[0], X, out=out)["1"]
    net, batches = model()
    assert torch.equal(rs.capture(net, X, out=out)["1"], first)
    assert 32 not in batches
    with pytest.raises(KeyboardInterrupt):
        rs.capture(model(2, seed=1)[0], X, batch_size=5, out=out, overwrite=True)
    assert torch.equal(rs.load(out)["1"], first)
    other = model(seed=1)[0]
    torch.testing.assert_close(
        rs.capture(other, X, out=out, overwrite=True)["1"], other(X).detach()
    )
    assert list(tmp_path.iterdir()) == [out]


def test_a_second_writer_is_refused(unfinished):
    with FileLock(unfinished / ".lock"), pytest.raises(rs.InputError, match="Another process"):
        rs.capture(model()[0], X, out=unfinished)


def test_a_disk_that_fills_up_loses_nothing(unfinished, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(rs.InputError, match="No space left"):
            rs.capture(model()[0], X, out=unfinished)
    assert rs.capture(model()[0], X, out=unfinished).ids == list(range(50))


def test_too_little_disk_is_refused_before_the_work(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(writer.shutil, "disk_usage", lambda path: usage)
    net, batches = model()
    with pytest.raises(rs.InputError, match="disk space"):
        rs.capture(net, X, out=tmp_path / "store")
    assert 32 not in batches


KILLED_AT_EACH_WRITE = """
import itertools, os, signal, sys, torch, repscope as rs
from repscope.models.capture.capture import capture
from repscope.data.store import shards

torch.set_num_threads(1)
shards.SHARD_BYTES = 1
net, x = torch.nn.Identity(), torch.arange(48.0).view(12, 4)
for moment in range(40):
    out = f"{sys.argv[1]}/{moment}"
    if os.fork() == 0:
        calls, replace = itertools.count(), os.replace
        die = lambda: os.kill(os.getpid(), signal.SIGKILL)
        os.replace = lambda *paths: die() if next(calls) == moment else replace(*paths)
        capture(net, x, batch_size=4, out=out)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    acts = capture(net, x, batch_size=4, out=out)
    print(status, torch.equal(acts["output"], x) and acts.ids == list(range(12)))
    if status == 0:
        break
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_kill_at_every_write_is_survived(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", KILLED_AT_EACH_WRITE, tmp_path], capture_output=True, text=True
    )
    *killed, finished = done.stdout.splitlines() or [done.stderr]
    assert (set(killed), finished) == ({f"{-signal.SIGKILL} True"}, "0 True"), done.stderr
    assert len(killed) > 9
