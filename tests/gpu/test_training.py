import copy

import numpy as np
import pytest
import torch
from torch import nn

import repscope as rs
from repscope.analyses.information import training
from repscope.analyses.probes import networks
from repscope.train.deep_infomax import dependency


@pytest.fixture
def images():
    return torch.rand(24, 1, 8, 8)


@pytest.fixture
def encoder():
    convolution = nn.Conv2d(1, 8, 4, 2, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(128, 4))


@pytest.mark.parametrize("name", ["infonce", "donsker_varadhan", "jensen_shannon", "cka"])
def test_losses_give_the_cpus_values_and_gradients(gpu, name):
    scores, teacher, results = torch.randn(8, 8), [torch.randn(8, 3)] * (name == "cka"), []
    for device in ("cpu", gpu):
        leaf = scores.to(device, copy=True).requires_grad_()
        value = getattr(rs.losses, name)(leaf, *teacher)
        assert value.device == leaf.device
        results.append([value.cpu(), torch.autograd.grad(value, leaf)[0].cpu()])
    torch.testing.assert_close(*results)


def test_capture_gives_the_cpus_rows_and_hands_the_model_back(on, encoder, images):
    expected = rs.capture(encoder, images, device="cpu")
    found = rs.capture(encoder, on(images), labels=on(np.arange(24) % 2))
    for layer in expected.layers:
        torch.testing.assert_close(found[layer].cpu(), expected[layer])
    assert found.labels["label"].tolist() == [0, 1] * 12
    assert all(tensor.is_cpu for tensor in encoder.state_dict().values())


@pytest.mark.parametrize("critic", ["dot", "concat"])
def test_deep_infomax_takes_the_cpus_steps(gpu, encoder, images, critic):
    # Without the prior, nothing is drawn from the GPU's own generator.
    design = {"alpha": 1, "gamma": 0, "critic": critic, "critic_units": 8, "local_layer": "1"}
    found, expected = (
        rs.DeepInfoMax(**design, encoder=copy.deepcopy(encoder), device=device)
        .fit(images.to(device), 2, batch_size=12, precision="float32")
        .history.table.select_dtypes("number")
        .to_numpy()
        for device in (gpu, "cpu")
    )
    assert found == pytest.approx(expected, abs=1e-2, nan_ok=True)


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_mixed_precision_resumes_saves_and_loads(gpu, encoder, images, tmp_path, precision):
    def fit(epochs, **options):
        dim = rs.DeepInfoMax(encoder=copy.deepcopy(encoder), local_layer="1", critic_units=8)
        return dim.fit(images, epochs, precision=precision, **options)

    state, whole = torch.cuda.get_rng_state(), fit(2, watch=True)
    fit(1, checkpoint=tmp_path / "run")
    resumed = fit(2, checkpoint=tmp_path / "run")
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert whole.history.meta["arithmetic"] != "float32"
    assert all(weight.is_cuda for weight in whole.encoder.parameters())
    loaded = rs.DeepInfoMax.load(resumed.save(tmp_path / "model"), encoder, device="cpu")
    codes = [dim.transform(images).cpu() for dim in (loaded, whole)]
    torch.testing.assert_close(*codes, atol=1e-2, rtol=0)


def test_the_papers_encoder_trains_on_the_gpu(simulated, mostly_on_gpu, images):
    waits = []
    for epochs in (1, 3):
        simulated.reset()
        rs.DeepInfoMax(critic_units=8).fit(images, epochs, precision="float32")
        waits.append(simulated.syncs)
    assert mostly_on_gpu()
    assert waits[1] - waits[0] <= 2 * 3  # the code's range, the scores, and the loss


def test_neural_dependency_finds_a_known_total_correlation(on, rng, monkeypatch):
    monkeypatch.setattr(dependency, "_MOST_CHECKS", 1)
    codes = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 1000)
    found = rs.neural_dependency(on(codes)).value
    assert found == pytest.approx(rs.neural_dependency(codes, device="cpu").value, abs=0.02)
    assert found == pytest.approx(-np.log(1 - 0.8**2) / 2, abs=0.07)


def test_an_evaluation_gives_the_cpus_values(on, encoder, monkeypatch):
    monkeypatch.setattr(networks, "_LEAST_STEPS", 10)
    monkeypatch.setattr(dependency, "_MOST_CHECKS", 1)
    monkeypatch.setattr(training, "MOST_STEPS", 5)
    monkeypatch.setattr(training, "_STEPS_PER_CHECK", 5)
    images = torch.rand(120, 1, 8, 8)
    labels, split = encoder(images)[:, 0] > 0, np.repeat(["train", "dev", "test"], 40)
    expected = rs.evaluate_encoder(encoder, images, labels, split, layers="3", device="cpu")
    found = rs.evaluate_encoder(encoder, on(images), on(labels), split, layers="3")
    assert found.table.value.to_numpy() == pytest.approx(expected.table.value.to_numpy(), abs=0.1)


@pytest.mark.parametrize("given", [False, True])
def test_the_monitor_sees_what_it_does_on_the_cpu(gpu, encoder, images, same_table, given):
    histories = []
    for device in (gpu, "cpu"):
        model, batch = copy.deepcopy(encoder).double().to(device), images.double().to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        with rs.Monitor(model, data=batch if given else None, every=1) as monitor:
            for _ in range(2):
                model(batch).square().mean().backward()
                optimizer.step()
        assert model[0].weight.device == batch.device
        histories.append(monitor.history)
    same_table(*histories, 1e-4)
