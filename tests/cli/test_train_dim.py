import pandas as pd
import pytest
from PIL import Image

import repscope as rs

ENCODER = """
from torch import nn

def build():
    code = nn.Sequential(nn.Flatten(), nn.Linear(64, 3))
    return nn.Sequential(nn.Conv2d(1, 4, 4, 2, 1), code)
"""


@pytest.fixture
def folder(tmp_path, digits):
    images, classes = digits
    for digit in (0, 1):
        for index, image in enumerate(images[classes == digit][:12]):
            path = tmp_path / "data" / ("test" if index < 4 else "train") / str(digit)
            path.mkdir(parents=True, exist_ok=True)
            Image.fromarray((255 * image[0]).byte().numpy()).save(path / f"{index}.png")
    return tmp_path / "data"


def test_a_run_resumes_and_leaves_a_model_and_a_report(cli, folder, tmp_path):
    run = tmp_path / "run"
    begun = rs.DeepInfoMax().fit(folder, 1, checkpoint=run / "checkpoint.safetensors")
    assert cli("train-dim", folder, "-o", run, "--epochs", 2, "--no-evaluate").exit_code == 0
    losses = pd.read_csv(run / "losses.csv")
    assert list(losses.epoch) == [1, 2]
    assert losses.local[0] == pytest.approx(begun.history.table.local[1])
    assert (
        "No collapse set in over 2 measurements, up to step 2" in (run / "report.html").read_text()
    )
    assert rs.DeepInfoMax.load(run / "model.safetensors").transform(folder).shape == (24, 64)


def test_a_users_encoder_is_trained_and_evaluated(cli, folder, tmp_path):
    (tmp_path / "mine.py").write_text(ENCODER)
    own = ["--encoder", f"{tmp_path}/mine.py:build", "--local-layer", "0"]
    run = ["train-dim", folder, "-o", tmp_path / "run", *own]
    done = cli(*run, "--epochs", 1, "--measure", "linear")
    assert done.exit_code == 0
    assert "linear classifier scores" in (tmp_path / "run/report.html").read_text()
    assert "16 of 24 samples" in done.stderr

    changed = cli(*run, "--objective", "jsd")
    assert changed.exit_code == 2
    assert "objective was 'infonce'" in changed.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--beta", 0], "both 0"), (["--batch-size", 1], "negatives"), (["--measure", "ndn"], "ndm")],
)
def test_a_mistake_is_refused_before_anything_is_written(cli, folder, tmp_path, words, message):
    done = cli("train-dim", folder, "-o", tmp_path / "run", *words)
    assert done.exit_code == 2
    assert message in done.stderr
    assert not (tmp_path / "run").exists()


def test_files_that_are_not_a_runs_are_kept(cli, folder, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert cli("train-dim", folder, "-o", tmp_path).exit_code == 2
    assert (tmp_path / "report.html").read_text() == "mine"
