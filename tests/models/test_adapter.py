"""Users' own adapters, against running the model by hand."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import repscope as rs
from repscope.models.adapters.registry import ADAPTERS, adapter

READS = ["GATTACA", "CAT", "TAGACATTAG", "AC", "GGC"]


@pytest.fixture(autouse=True)
def _no_other_adapters():
    before = dict(ADAPTERS)
    ADAPTERS.clear()
    yield
    ADAPTERS.clear()
    ADAPTERS.update(before)


class Genes(nn.Module):
    """With ``leaks``, padding moves the values at real positions."""

    def __init__(self, leaks=False):
        super().__init__()
        self.bases, self.mix, self.head = nn.Embedding(5, 4), nn.Tanh(), nn.Linear(4, 2)
        self.leaks, self.batches = leaks, []

    def forward(self, bases):
        self.batches.append(len(bases))
        x, real = self.bases(bases), (bases > 0)[..., None]
        x = self.mix(x + x.mean(1, keepdim=True) if self.leaks else x)
        return self.head((x * real).sum(1) / real.sum(1))


def dna(model, sample):
    return torch.tensor(["NACGT".index(base) for base in sample])


def declare(prepare=dna, **changes):
    options = {
        "when": lambda model, sample: isinstance(model, Genes),
        "real": lambda batch, positions: batch["bases"] > 0,
    }
    return adapter(**options | changes)(prepare)


@pytest.mark.parametrize("leaks", [False, True])
def test_a_row_is_the_samples_own_and_padding_is_used_only_if_harmless(leaks):
    assert declare() is dna
    acts = rs.capture(model := Genes(leaks), READS)
    assert (max(model.batches), bool(acts.notes)) == ((3, True) if leaks else (5, False))
    tokens = [dna(model, read) for read in READS]
    expected = [model.bases(row).mean(0) for row in tokens], [model(row[None])[0] for row in tokens]
    torch.testing.assert_close((acts["bases"], acts["head"]), tuple(map(torch.stack, expected)))
    assert acts.meta["adapter"] == "dna"


def test_positions_that_are_not_real_give_no_rows():
    declare(position="base")
    acts = rs.capture(Genes(), ["ANNC", "GT"], "mix", "none")
    assert (acts.ids, acts.meta["row_unit"]) == ([0, 0, 1, 1], "base")


def test_inputs_that_differ_on_another_axis_are_never_padded():
    adapter(when=lambda *_: True, real=lambda *_: None)(lambda model, n: torch.ones(2, len(n)))
    acts = rs.capture(nn.Conv1d(2, 3, 1), ["ab", "abc", "ab", "abcd"], pool="none")
    assert acts.ids == [0, 0, 1, 1, 1, 2, 2, 3, 3, 3, 3]


def test_it_serves_reliance_the_monitor_and_comparison_on_the_fly(rng):
    declare()
    cue, target = np.arange(200) % 2, np.arange(200) // 2 % 2
    reads = ["AC"[c] * 4 + "".join(rng.choice(list("GT"), rng.integers(2, 6))) for c in cue]
    a, b = Genes(), Genes()
    for layer in ("mix", "bases"):
        assert rs.reliance(a, reads, cue, target, layer).table.decodable[layer] > 0.9
    expected = rs.compare(rs.capture(a, reads), rs.capture(b, reads)).table.value
    np.testing.assert_allclose(rs.compare_on_the_fly(a, b, reads).table.value, expected, atol=1e-5)
    watched = rs.Monitor(a, data=reads).table.variance
    np.testing.assert_allclose(watched, rs.geometry(rs.capture(a, reads)).table.variance, rtol=1e-4)


def test_a_batch_that_the_monitor_catches_is_not_prepared_again():
    declare()
    monitor = rs.Monitor(model := Genes())
    model(torch.randint(1, 5, (8, 6)))
    assert monitor.table.layer.tolist() == ["bases", "mix", "head"]


def test_the_latest_that_applies_comes_first_and_a_processor_before_all():
    def constant(value):
        def prepare(model, sample):
            return torch.tensor([value])

        prepare.__name__ = f"gives_{value}"
        return prepare

    def first_row(**options):
        return rs.capture(nn.Identity(), torch.zeros(3, 1), **options)["output"][0].item()

    adapter(when=lambda *_: False)(constant(4.0))
    assert first_row() == 0
    for value in (1.0, 2.0, 1.0):
        adapter(when=lambda *_: True)(constant(value))
        assert first_row() == value
    assert first_row(processor=lambda x: x + 3) == 3


def test_recordings_and_images_arrive_decoded():
    @adapter(when=lambda model, sample: isinstance(sample, torch.Tensor), sample_rate=100)
    def length(model, wave):
        return torch.tensor([float(len(wave))])

    @adapter(when=lambda model, sample: isinstance(sample, Image.Image))
    def size(model, image):
        return torch.tensor(image.size).float()

    clips = [{"array": np.zeros(400 * seconds), "sampling_rate": 400} for seconds in (1, 2)]
    assert rs.capture(nn.Identity(), clips)["output"].tolist() == [[100], [200]]
    assert rs.capture(nn.Identity(), [Image.new("L", (3, 2))])["output"].tolist() == [[3, 2]]


def faulty(result):
    def dna(model, sample):
        return result

    return dna


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"when": Genes}, "when= of the adapter 'dna' failed with TypeError"),
        ({"when": None}, "adapter 'dna' must be a function"),
        ({"sample_rate": 0}, "sample_rate of the adapter 'dna'"),
        ({"rael": None}, "Did you mean 'real'"),
        ({"real": lambda batch, positions: batch["x"]}, "adapter 'dna' failed with KeyError"),
        ({"real": lambda batch, positions: torch.ones(positions)}, r"'dna' must mark.*\(1, 2\)"),
        ({"real": lambda batch, positions: batch["bases"] > 9}, "'dna' must mark at least one"),
        ({"prepare": faulty(None)}, "made the adapter 'dna' return None"),
        ({"prepare": faulty({"a": torch.ones(2), "b": torch.ones(2)})}, "from the adapter 'dna'"),
        ({"prepare": faulty(torch.ones(3))}, "from the adapter 'dna' with RuntimeError"),
    ],
)
def test_bad_use_names_the_adapter(changes, said):
    def use():
        declare(**changes)
        rs.capture(Genes(), READS)

    with pytest.raises(rs.InputError, match=said):
        use()


def test_a_sample_on_which_it_raises_is_a_bad_sample():
    declare()
    with pytest.raises(rs.InputError, match="1: made the adapter 'dna' fail"):
        rs.capture(Genes(), ["CAT", "DOG"])
    assert rs.capture(Genes(), ["CAT", "DOG"], skip_bad=True).ids == [0]
