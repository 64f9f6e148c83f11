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


def test_a_run_leaves_a_model_and_a_report_and_resumes(cli, folder, tmp_path):
    run = tmp_path / "run"
    first = cli("train-dim", folder, "-o", run, "--epochs", 1, "--measure", "linear")
    assert first.exit_code == 0
    assert "linear classifier scores" in (run / "report.html").read_text()
    assert "16 of 24 samples" in first.stderr
    assert rs.DeepInfoMax.load(run / "model.safetensors").transform(folder).shape == (24, 64)

    earlier = pd.read_csv(run / "losses.csv")
    assert cli("train-dim", folder, "-o", run, "--epochs", 2, "--no-evaluate").exit_code == 0
    later = pd.read_csv(run / "losses.csv")
    assert len(later) == 2
    assert later[:1].equals(earlier)

    changed = cli("train-dim", folder, "-o", run, "--objective", "jsd")
    assert changed.exit_code == 2
    assert "objective was 'infonce'" in changed.stderr


def test_a_users_encoder_comes_from_a_factory(cli, folder, tmp_path):
    (tmp_path / "mine.py").write_text(ENCODER)
    own = ["--encoder", f"{tmp_path}/mine.py:build", "--local-layer", "0", "--no-evaluate"]
    done = cli("train-dim", folder, "-o", tmp_path / "run", "--epochs", 1, *own)
    assert done.exit_code == 0
    assert "mine.py:build" in done.stdout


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
