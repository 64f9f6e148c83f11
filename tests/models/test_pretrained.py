"""Real checkpoints, whose quirks tiny random models lack. benchmarks/capture.py has all six."""

import huggingface_hub
import pytest

from benchmarks.capture import worst_error


@pytest.mark.hub
@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize(
    "name", ["openai/whisper-tiny", "distilbert/distilgpt2", "facebook/dinov2-small"]
)
def test_batched_vectors_equal_those_of_each_sample_alone(name):
    try:
        huggingface_hub.hf_hub_download(name, "config.json")
    except OSError as error:
        pytest.skip(f"cannot fetch {name}: {error}")
    assert worst_error(name, 3) < 1e-4
