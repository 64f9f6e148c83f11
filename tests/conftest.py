import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings
from playwright.sync_api import sync_playwright
from sklearn.datasets import load_digits
from typer.testing import CliRunner

from repscope.cli.app import app
from tests.gpu.simulation import simulate

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _leaves_gradients_on():
    yield
    enabled = torch.is_grad_enabled()
    torch.set_grad_enabled(True)
    assert enabled


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def simulated():
    """A simulated CUDA GPU, for tests that read its meters or set its size."""
    with simulate() as meters:
        yield meters


@pytest.fixture(params=["simulated", "real"])
def gpu(request):
    """The device "cuda": once simulated, and once real where there is one."""
    if request.param == "simulated":
        request.getfixturevalue("simulated")
    elif not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return "cuda"


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data and reference values, beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture(scope="session")
def digits():
    """Real 8×8 images from 0 to 1, as (n, 1, 8, 8), and their classes."""
    data = load_digits()
    return torch.tensor(data.images / 16).float()[:, None], torch.tensor(data.target)


@pytest.fixture
def cli():
    """Runs ``repscope`` in this process. A traceback fails the test."""
    return lambda *words: CliRunner().invoke(app, [str(w) for w in words], catch_exceptions=False)


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
