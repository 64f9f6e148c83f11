import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import repscope as rs
from benchmarks import emergence_systems as systems

Squeezer = rs.NeuralInformationSqueezer
EXAMPLES = Path(__file__).parent


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


@pytest.fixture(scope="module")
def spring():
    return systems.spring_independent(np.random.default_rng(0), 2000)


@pytest.fixture(scope="module")
def linear(spring):
    return Squeezer(2, steps=0).fit(*spring)


@pytest.fixture(scope="module")
def curve():
    return systems.curve(np.random.default_rng(0), 2000)


@pytest.fixture(scope="module")
def bent(curve):
    return Squeezer(1, steps=400).fit(*curve)


def test_the_spring_is_predicted_as_well_as_its_sensors_allow(linear):
    x, x_next = systems.spring_independent(np.random.default_rng(1), 4000)
    # The next reading's own noise, and that of the mean of two readings, carried one step.
    assert rms(linear.predict(x) - x_next) == pytest.approx(math.sqrt(1 + 0.505), rel=0.03)
    spread = math.sqrt(100 / 3 + 0.5)
    assert linear.sigma == pytest.approx([1 / spread] * 2, rel=0.12)


def test_several_steps_follow_the_true_spring(linear):
    start = np.array([[5.0, -3.0]])
    end = start @ np.linalg.matrix_power([[1, -0.1], [0.1, 1]], 3)
    assert linear.predict(np.tile(start, 2), steps=3) == pytest.approx(np.tile(end, 2), abs=0.4)


def test_one_coordinate_follows_a_curve_that_no_line_can(curve, bent):
    x, x_next = systems.curve(np.random.default_rng(1), 1000)
    assert rms(bent.predict(x) - x_next) < 0.1  # the sensors' noise is 0.05
    assert rms(Squeezer(1, steps=0).fit(*curve).predict(x) - x_next) > 0.25


def test_the_macro_state_is_standardised(curve, bent):
    z = bent.encode(curve[0])
    assert z.shape == (2000, 1)
    assert (z.mean(), z.std()) == pytest.approx((0, 1), abs=0.05)


@pytest.mark.parametrize("noise", [True, False])
def test_a_decoded_state_encodes_to_where_it_came_from(bent, noise):
    z = np.linspace(-1.5, 1.5, 20)[:, None]
    assert bent.encode(bent.decode(z, noise=noise)) == pytest.approx(z, abs=1e-4)


def test_decoding_draws_what_was_dropped_at_its_true_size(spring, linear):
    z = linear.encode(spring[0])
    drawn, central = linear.decode(z), linear.decode(z, noise=False)
    assert np.std(drawn[:, 0] - drawn[:, 2]) == pytest.approx(math.sqrt(2), rel=0.08)
    assert np.std(central[:, 0] - central[:, 2]) < 0.2
    assert np.array_equal(drawn, linear.decode(z))
    assert not np.array_equal(drawn, linear.decode(z, seed=1))


def test_keeping_every_coordinate_loses_nothing(spring):
    whole = Squeezer(4, steps=0).fit(*spring)
    assert whole.decode(whole.encode(spring[0])) == pytest.approx(spring[0], abs=1e-4)


def test_its_effective_information_is_that_of_its_own_step(bent):
    direct = rs.effective_information(bent.step, dim=1, sigma=bent.sigma, L=math.sqrt(3))
    assert bent.effective_information().value == pytest.approx(direct.value, abs=0.03)


def test_nis_plus_fits_rare_states_better():
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(-1, 0, 1900), rng.uniform(0, 1, 100)][rng.permutation(2000), None]
    x_next = np.abs(x) + 0.01 * rng.normal(size=x.shape)
    rare = np.linspace(0.2, 1, 9)[:, None]
    plain, plus = (Squeezer(1, plus=p, steps=50).fit(x, x_next) for p in (False, True))
    assert rms(plus.predict(rare) - rare) < 0.7 * rms(plain.predict(rare) - rare)


def test_a_seed_fixes_the_result_whatever_mode_torch_is_in(curve):
    x, x_next = (torch.tensor(side[:400]).float() for side in curve)
    before = torch.get_rng_state()
    first = Squeezer(1, steps=50, plus=True).fit(x, x_next).predict(x)
    with torch.inference_mode(), torch.autocast("cpu"):
        second = Squeezer(1, steps=50, plus=True).fit(x.clone(), x_next).predict(x.clone())
    assert torch.equal(first, second)
    assert torch.equal(before, torch.get_rng_state())


def test_a_table_is_read_by_its_column_names(spring):
    x, x_next = (pd.DataFrame(side, columns=[*"abcd"]) for side in spring)
    model = Squeezer(2, steps=0).fit(x, x_next[[*"dcba"]])
    assert rms(model.predict(x[[*"badc"]]) - spring[1]) < 1.3
    with pytest.raises(rs.InputError, match="fitted to 'a', 'b', 'c', 'd'"):
        model.encode(x.rename(columns={"a": "z"}))


def test_a_saved_squeezer_gives_the_same_answers(curve, bent, tmp_path):
    path = bent.save(tmp_path / "squeezer.safetensors")
    loaded, x = Squeezer.load(path), curve[0][:20]
    assert np.array_equal(loaded.predict(x, noise=True), bent.predict(x, noise=True))
    assert np.array_equal(loaded.sigma, bent.sigma)
    with pytest.raises(rs.InputError, match="overwrite=True"):
        bent.save(path)
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    with pytest.raises(rs.InputError, match="checksum"):
        Squeezer.load(path)
    with pytest.raises(rs.InputError, match="not a Neural Information Squeezer"):
        Squeezer.load(EXAMPLES.parent / "deep_infomax/version-1.safetensors")


def test_a_version_1_file_still_predicts_its_system():
    x, x_next = systems.curve(np.random.default_rng(2), 500)
    assert rms(Squeezer.load(EXAMPLES / "squeezer-1.safetensors").predict(x) - x_next) < 0.08


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y: Squeezer(0), "macro_dim must be"),
        (lambda x, y: Squeezer(1, inverse_weight=-1), "inverse_weight must be"),
        (lambda x, y: Squeezer(5).fit(x, y), "only 4 dimensions"),
        (lambda x, y: Squeezer(2).fit(x[:20], y[:20]), "too short to hold out from.*20 pairs"),
        (lambda x, y: Squeezer(2).fit(x, y[1:]), r"\(2000, 4\) and x_next has \(1999, 4\)"),
        (lambda x, y: Squeezer(2).fit(x, np.where(x == x[7, 1], np.nan, y)), "x_next.*row 7"),
        (lambda x, y: Squeezer(2).fit(x, x), "same as x"),
        (lambda x, y: Squeezer(2).fit(0 * x, y), "must vary"),
        (lambda x, y: Squeezer(2).fit(x[None], y[None]), "reshaped"),
        (lambda x, y: Squeezer(2).fit(x, y, groups=[1, 2]), "groups has shape"),
        (lambda x, y: Squeezer(2).fit(np.tile(x, 65), np.tile(y, 65)), "the most is 256"),
        (lambda x, y: Squeezer(2).encode(x), "not trained"),
        (lambda x, y: Squeezer(2, steps=0).fit(x, y).decode(x), r"needs \(rows, 2\)"),
    ],
)
def test_bad_input_is_refused_by_name(spring, call, message):
    with pytest.raises(rs.InputError, match=message):
        call(*spring)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_it_trains_on_a_gpu(curve):
    model = Squeezer(1, plus=True, device="cuda").fit(*curve)
    assert rms(model.predict(curve[0]) - curve[1]) < 0.1
