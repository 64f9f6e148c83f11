"""Capture from users' own modules, against running them by hand."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import (
    DataLoader,
    IterableDataset,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)

import repscope as rs


class Net(nn.Module):
    """Modules by keyword, and a function as the forward pass."""

    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, x):
        return self.run(self, x)


def mlp():
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(0.5), nn.Linear(6, 3))


def same(found, expected):
    torch.testing.assert_close(found, expected.detach(), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("batch_size", [1, 32, 100])
def test_every_row_counts_and_the_model_comes_back_as_it_was(batch_size):
    model, x = mlp(), torch.randn(66, 4)
    model[3].eval()
    weights, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    acts = rs.capture(model, x.double().numpy(), batch_size=batch_size)
    assert [part.training for part in model.modules()] == [True, True, True, True, False]
    assert not any(part._forward_hooks for part in model.modules())
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)
    assert (acts.layers, acts.ids) == (["0", "1", "2", "3"], list(range(66)))
    same(acts["3"], model.eval()(x))


def test_modes_and_hooks_are_restored_after_an_error():
    model = mlp()
    with pytest.raises(rs.InputError, match=r"failed on its input.*\(1, 5\)"):
        rs.capture(model, torch.randn(8, 5))
    assert all(part.training and not part._forward_hooks for part in model.modules())


@pytest.mark.parametrize("pool", ["mean", "max", "first", "last", "flatten", "none"])
def test_later_in_place_operations_change_neither_the_record_nor_the_input(pool):
    x = torch.tensor([[1.0, -2.0], [-3.0, 4.0]])
    acts = rs.capture(nn.Sequential(nn.Identity(), nn.ReLU(inplace=True)), x, pool=pool)
    assert acts["0"].tolist() == x.tolist() == [[1, -2], [-3, 4]]
    assert acts["1"].tolist() == [[1, 0], [0, 4]]


@dataclass
class Output:
    count: torch.Tensor
    hidden: torch.Tensor
    extra: torch.Tensor


@pytest.mark.parametrize(
    ("pack", "path"),
    [
        (lambda x: (x, (None, -x)), "1.1"),
        (lambda x: {"extra": -x, "last_hidden_state": x}, "extra"),
        (lambda x: Output(x.sum(), x, -x), "extra"),
    ],
)
def test_the_main_tensor_of_an_output_or_a_chosen_one(pack, path):
    x = torch.randn(5, 3)
    model = Net(lambda m, x: m.inner(x), inner=Net(lambda m, x: pack(x)))
    acts = rs.capture(model, x, ["inner", f"inner:{path}"])
    same(acts["inner"], x)
    same(acts[f"inner:{path}"], -x)


def test_blocks_come_in_running_order_and_each_call_is_a_layer():
    def run(m, x):
        for block in m.blocks:
            x = m.act(block(x))
        return m.head(x)

    blocks = nn.ModuleList(nn.Sequential(nn.Linear(4, 4), nn.Tanh()) for _ in range(2))
    model = Net(run, head=nn.Linear(4, 2), unused=nn.Linear(1, 1), act=nn.ReLU(), blocks=blocks)
    x = torch.randn(6, 4)
    acts = rs.capture(model, x)
    assert acts.layers == ["blocks.0", "act#1", "blocks.1", "act#2", "head"]
    same(acts["act#1"], blocks[0](x).relu())
    assert rs.capture(model, x, ["blocks.*", "act#2"]).layers == ["blocks.0", "blocks.1", "act#2"]
    assert rs.capture(model, x, "*.1.0").layers == ["blocks.1.0"]
    with pytest.raises(rs.InputError, match=r"Did you mean 'blocks\.[01]'"):
        rs.capture(model, x, "block.1")
    with pytest.raises(rs.InputError, match="never runs"):
        rs.capture(model, x, "unused")


def test_inputs_and_labels_as_a_pair():
    acts = rs.capture(nn.Identity(), (torch.eye(3), np.array([7, 8, 9])))
    assert (acts["output"].shape, acts.labels.label.tolist()) == ((3, 3), [7, 8, 9])


def test_a_module_with_no_children_is_its_own_layer():
    model, x = nn.Linear(3, 2), torch.randn(4, 3)
    same(rs.capture(model, x)["output"], model(x))


@pytest.mark.parametrize("length", [3, 4])
def test_a_sequence_first_layer_whose_length_equals_the_batch_size(length):
    model = Net(lambda m, x: m.rnn(x.transpose(0, 1)), rnn=nn.LSTM(length, length))
    x = torch.randn(2 * length, length, length)
    same(rs.capture(model, x, batch_size=length)["rnn"], model(x)[0].mean(0))


def test_a_sequence_first_model_is_fed_as_it_expects():
    model = nn.Sequential(nn.TransformerEncoderLayer(4, 2, 8)).eval()
    x = torch.randn(5, 5, 4)
    same(rs.capture(model, x, batch_size=5)["0"], model(x.transpose(0, 1)).mean(0))


def test_a_model_that_mixes_its_batch_runs_one_sample_at_a_time():
    model = Net(lambda m, x: m.out(x + x.mean(0)), out=nn.Linear(3, 2))
    x = torch.randn(9, 3)
    acts = rs.capture(model, x)
    same(acts["out"], model.out(2 * x))
    assert "one at a time" in acts.notes[0]


@pytest.mark.parametrize(
    "fold", [lambda x: x.flatten(0, 1), lambda x: x.transpose(0, 1).flatten(0, 1)]
)
def test_tokens_folded_into_the_batch_axis(fold):
    model, x = Net(lambda m, x: m.out(fold(x)), out=nn.Linear(3, 2)), torch.randn(7, 5, 3)
    same(rs.capture(model, x)["out"], model.out(x).mean(1))


def test_squeeze_on_a_last_batch_of_one():
    model, x = Net(lambda m, x: m.out(x.squeeze()), out=nn.Linear(3, 2)), torch.randn(5, 1, 3)
    same(rs.capture(model, x, batch_size=4)["out"], model(x))


def test_an_output_without_a_batch_axis_is_left_out_or_refused():
    model = Net(
        lambda m, x: m.out(x + m.pos(torch.arange(3))), pos=nn.Embedding(3, 4), out=nn.Linear(4, 2)
    )
    x = torch.randn(3, 3, 4)
    assert rs.capture(model, x).layers == ["out"]
    with pytest.raises(rs.InputError, match="follows the batch"):
        rs.capture(model, x, ["pos", "out"])


def test_wrappers_keep_the_users_layer_names():
    model, x = mlp().eval(), torch.randn(9, 4)
    compiled = torch.compile(model, backend="eager")
    compiled(x)
    nested = nn.Sequential(nn.DataParallel(compiled))
    for wrapped, name in ((compiled, "3"), (nn.DataParallel(model), "3"), (nested, "0.3")):
        same(rs.capture(wrapped, x, [name])[name], model(x))


def test_convolutional_maps_in_every_pooling():
    model, x = (
        nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(2)),
        torch.randn(5, 1, 6, 6),
    )
    maps = model[:2](x)  # as many channels as rows and columns
    expected = {
        "mean": maps.mean((2, 3)),
        "max": maps.amax((2, 3)),
        "first": maps[:, :, 0, 0],
        "last": maps[:, :, -1, -1],
        "flatten": maps.flatten(1),
        "none": maps.permute(0, 2, 3, 1).flatten(0, 2),
    }
    for pool, rows in expected.items():
        acts = rs.capture(model, x, "1", pool, labels=list("abcde"))
        same(acts["1"], rows)
    assert (acts.ids[15:17], acts.labels.label[15:17].tolist()) == ([0, 1], ["a", "b"])
    assert acts.positions[15:17].tolist() == [15, 0]
    with pytest.raises(rs.InputError, match="same positions"):
        rs.capture(model, x, pool="none")


def test_the_axis_of_features_follows_the_modules_or_the_user():
    model = Net(
        lambda m, x: m.act(m.conv(x).transpose(1, 2)), conv=nn.Conv1d(2, 5, 3), act=nn.Tanh()
    )
    x = torch.randn(4, 2, 9)
    acts = rs.capture(model, x)
    same(acts["conv"], model.conv(x).mean(2))
    same(acts["act"], model(x).mean(1))
    same(rs.capture(model, x, feature_axis={"conv": 1})["conv"], model.conv(x).mean(1))


def excite(m, x):
    maps = m.conv(x)
    return m.out(maps * m.gate(maps.mean((2, 3)))[..., None, None])


# Each model ends in "out". With it: the input's shape, and the output's axes of positions.
FEATURE_AXES = {
    "gated": (lambda m, x: m.out(nn.functional.glu(m.line(x), 1)), (4, 20), (2,)),
    "joined": (lambda m, x: m.out(torch.cat([m.line(x), m.line(-x)], 1)), (4, 20), (2,)),
    "functional": (lambda m, x: m.out(nn.functional.conv1d(x, torch.ones(5, 4, 3))), (4, 20), (2,)),
    "spectrogram": (
        lambda m, x: m.out(x.stft(8, window=torch.ones(8), return_complex=True).abs()),
        (40,),
        (2,),
    ),
    "squeeze-excite on a cube": (excite, (1, 8, 8), (2, 3)),
    "square patches": (lambda m, x: m.out(m.conv(x).flatten(2).mT + 1), (1, 4, 5), (1,)),
    "channels last": (lambda m, x: m.out(nn.functional.glu(m.gate(x))), (5, 4, 6), (1, 2)),
}


@pytest.mark.parametrize("kind", FEATURE_AXES)
def test_the_axis_of_features_is_followed_through_operations(kind):
    run, shape, positions = FEATURE_AXES[kind]
    model = Net(
        run, line=nn.Conv1d(4, 6, 3), conv=nn.Conv2d(1, 6, 3), gate=nn.Linear(6, 6), out=nn.Tanh()
    )
    x = torch.randn(5, *shape)
    acts = rs.capture(model, x, "out")
    same(acts["out"], model(x).mean(positions))
    assert not acts.notes


def test_an_axis_that_is_only_assumed_is_said_so():
    assert "axis 1 of (3, 4)" in rs.capture(nn.Tanh(), torch.randn(5, 3, 4)).notes[0]
    with pytest.raises(rs.InputError, match="Did you mean 'output'"):
        rs.capture(nn.Tanh(), torch.randn(5, 3, 4), feature_axis={"outpt": 0})


def test_scaling_by_the_batchs_peak_is_caught_when_the_first_sample_is_the_loudest():
    x = torch.randn(6, 4) * torch.tensor([9.0, 1, 1, 1, 1, 1])[:, None]
    acts = rs.capture(Net(lambda m, x: x / x.abs().max()), x)
    same(acts["output"], x / x.abs().amax(1, keepdim=True))


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.rnn = nn.Linear(4, 4), nn.GRU(4, 3, batch_first=True)

    def forward(self, x, lengths):
        return self.rnn(nn.utils.rnn.pack_padded_sequence(self.before(x), lengths, True, False))


def test_lengths_keep_padding_out_of_a_packed_model():
    model, xs = Packed(), [torch.randn(n, 4) for n in (9, 9, 3, 5)]
    data = TensorDataset(nn.utils.rnn.pad_sequence(xs, True), torch.tensor([9, 9, 3, 5]))
    acts = rs.capture(model, data, pool="last")
    same(acts["before"], torch.stack([model.before(x)[-1] for x in xs]))
    same(acts["rnn"], torch.stack([model.rnn(model.before(x))[0][-1] for x in xs]))


IDS = torch.tensor([[1, 2, 3, 0, 0], [4, 5, 6, 7, 8], [3, 0, 0, 0, 0]])
FORWARDS = {
    "inverted mask": (
        lambda m, ids, src_key_padding_mask: m.words(ids),
        {"ids": IDS, "src_key_padding_mask": IDS == 0},
    ),
    "optional mask": (lambda m, ids, mask=None: m.words(ids * mask), TensorDataset(IDS, IDS > 0)),
    "keywords": (
        lambda m, ids, **more: m.words(ids * more["attention_mask"]),
        {"ids": IDS, "attention_mask": IDS > 0},
    ),
    "only keywords": (
        lambda m, **all: m.words(all["input_ids"]),
        {"input_ids": IDS, "attention_mask": IDS > 0},
    ),
    "one dict": (lambda m, batch: m.words(batch["x"]), {"x": IDS, "attention_mask": IDS > 0}),
}


@pytest.mark.parametrize("kind", FORWARDS)
def test_inputs_and_masks_reach_any_forward(kind):
    forward, data = FORWARDS[kind]
    model = type("Own", (nn.Module,), {"forward": forward})()
    model.words = nn.Embedding(9, 4)
    same(
        rs.capture(model, data)["words"],
        torch.stack([model.words(row[row > 0]).mean(0) for row in IDS]),
    )


def test_a_class_token_before_a_fixed_length_does_not_bring_padding_in():
    def run(m, ids):
        return m.out(m.words(nn.functional.pad(ids, (1, 0), value=8)) + torch.zeros(6, 1))

    model = Net(run, words=nn.Embedding(9, 4), out=nn.Identity())
    expected = [model(row[None])[0, : 1 + (row > 0).sum()].mean(0) for row in IDS]
    same(rs.capture(model, {"x": IDS, "attention_mask": IDS > 0})["out"], torch.stack(expected))


def test_a_half_precision_model_keeps_its_rounding_out_of_the_rank():
    model = nn.Sequential(nn.Linear(4, 64)).bfloat16()
    assert rs.geometry(rs.capture(model, torch.randn(200, 4))).table["rank"].item() == 4


def test_samples_of_unequal_length():
    model, xs = nn.Sequential(nn.Linear(3, 2)), [torch.randn(n, 3) for n in (4, 2, 7, 2)]
    same(rs.capture(model, xs)["0"], torch.stack([model(x).mean(0) for x in xs]))
    with pytest.raises(rs.InputError, match="one size"):
        rs.capture(model, xs, pool="flatten")


class Masked(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.words, self.mix = nn.Embedding(9, 4), nn.Linear(5, 5) if fixed else None

    def forward(self, input_ids, attention_mask):
        x = self.words(input_ids)
        return self.mix(x.mT) if self.mix else x


@pytest.mark.parametrize("fixed", [False, True])
def test_a_mask_keeps_padding_out_of_the_pool(fixed):
    ids = torch.tensor([[0, 0, 1, 2, 3], [4, 5, 6, 7, 8], [3, 1, 0, 0, 0]])
    model = Masked(fixed)
    expected = torch.stack([model.words(row[row > 0]).mean(0) for row in ids])
    for data in ({"input_ids": ids, "attention_mask": ids > 0}, TensorDataset(ids, ids > 0)):
        same(rs.capture(model, data, "words")["words"], expected)


def test_a_shuffling_loader_read_twice_lines_up():
    model, x = mlp().eval(), torch.randn(66, 4)
    loader = DataLoader(TensorDataset(x, torch.arange(66) % 3), 32, shuffle=True, drop_last=True)
    state = torch.get_rng_state()
    first, second = rs.capture(model, loader), rs.capture(model, loader, batch_size=7)
    assert torch.equal(state, torch.get_rng_state())
    same(first["3"], model(x))
    assert first.labels.label.tolist() == [i % 3 for i in range(66)]
    assert np.diag(rs.compare(first, second).matrix()) == pytest.approx(1, abs=1e-5)
    some = rs.capture(model, DataLoader(loader.dataset, 2, sampler=SubsetRandomSampler([9, 2, 5])))
    assert some.ids == [2, 5, 9]
    assert rs.capture(model, Subset(loader.dataset, [9, 2])).ids == [9, 2]
    weighted = DataLoader(loader.dataset, sampler=WeightedRandomSampler([1] * 66, 66))
    assert len(rs.capture(model, weighted)) == 66


@pytest.mark.parametrize("batch_first", [True, False])
def test_a_loaders_own_padding_never_happens(batch_first):
    xs = [torch.randn(n, 3) for n in (4, 2, 7)]
    loader = DataLoader(xs, 3, collate_fn=lambda b: nn.utils.rnn.pad_sequence(b, batch_first))
    same(rs.capture(nn.Identity(), loader)["output"], torch.stack([x.mean(0) for x in xs]))


def test_a_stream_that_cannot_start_again_loses_no_row(tmp_path):
    x = torch.randn(100, 4)

    class Once(IterableDataset):
        def __init__(self):
            self.rows = iter(x)

        def __iter__(self):
            return self.rows

    same(rs.capture(nn.Identity(), Once())["output"], x)
    with pytest.raises(rs.InputError, match="only once"):
        rs.capture(nn.Identity(), Once(), out=tmp_path / "store")


def test_a_shuffling_stream_is_joined_by_content():
    x = torch.randn(40, 4)

    class Stream(IterableDataset):
        def __iter__(self):
            return iter(x[np.random.default_rng().permutation(40)])

    model = mlp()
    first, second = (rs.capture(model, DataLoader(Stream(), 16), "3") for _ in range(2))
    assert first.ids != second.ids
    assert rs.similarity(first, second) == pytest.approx(1, abs=1e-5)


def test_a_factory_with_a_processor(tmp_path):
    (tmp_path / "helper.py").write_text("WIDTH = 3\n")
    (tmp_path / "net.py").write_text(
        "import torch\nfrom helper import WIDTH\n"
        "def build():\n"
        "    return torch.nn.Embedding(256, WIDTH), lambda s: torch.tensor(list(s.encode()))\n"
    )
    first, second = (rs.capture(f"{tmp_path}/net.py:build", ["a", "b", "ab"]) for _ in range(2))
    same(first["output"][2], second["output"][:2].mean(0))
    assert first.meta["model"] == "net.py:build"
    with pytest.raises(rs.InputError, match="Did you mean 'build'"):
        rs.capture(f"{tmp_path}/net.py:biuld", ["a"])


def test_a_layer_that_overflows_is_named_with_its_sample():
    model = Net(lambda m, x: m.out(x.exp()), out=nn.Identity())
    with pytest.raises(rs.InputError, match="'out' gives NaN or infinity for sample 'c'"):
        rs.capture(model, [[0.0], [1.0], [1e3]], ids=list("abc"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pool": "avg"}, "pooling mode"),
        ({"batch_size": 0}, "at least 1"),
        ({"data": []}, "empty"),
        ({"data": "nowhere.csv"}, "no file or folder"),
        ({"data": ["text"]}, "No tokenizer"),
        ({"model": "missing.py:f"}, "no file"),
        ({"model": 3}, "not a torch.nn.Module"),
        ({"layers": nn.ReLU()}, "list of names"),
        ({"data": iter(DataLoader([1.0]))}, "DataLoader itself"),
        ({"data": {"x": torch.ones(3, 4), "scale": 1.0}}, "scale: 0"),
        ({"processor": lambda x: 1 / 0}, "processor fail"),
        ({"labels": [1]}, "1 labels for 3"),
        ({"ids": [1, 2, 1]}, "more than one sample"),
        ({"data": torch.zeros(1, 4).expand(10**12, 4)}, "memory"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(rs.InputError, match=message):
        rs.capture(**{"model": mlp(), "data": torch.randn(3, 4), **options})
