"""Interventions inside models: token sequences, maps, odd outputs and transformers."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

import repscope as rs
from repscope.analyses.reliance.sites import find_sites
from repscope.models.hook_points import HookPoint
from repscope.models.session import ModelSession

transformers = pytest.importorskip("transformers")

N = 240
CUE, TARGET = np.arange(N) % 2, np.arange(N) // 2 % 2
SIGNS = torch.tensor(np.c_[2 * TARGET - 1, 2 * CUE - 1]).float()
TINY = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}


class Reader(nn.Module):
    """A layer that changes nothing, and a score that ``read`` takes from it."""

    def __init__(self, layer, read):
        super().__init__()
        self.layer, self.read = layer, read

    def forward(self, x, attention_mask=None):
        return self.read(self.layer(x), attention_mask)


def reliance_at_layer(model, data, **options):
    return rs.reliance(model, data, CUE, TARGET, "layer", batch_size=128, **options)


@pytest.mark.parametrize(("feature", "verdict"), [(1, "relies"), (0, "no reliance found")])
@pytest.mark.parametrize("everywhere", [True, False])
def test_tokens_of_unequal_length(feature, verdict, everywhere):
    x, mask = torch.randn(N, 9, 6), torch.arange(9) < torch.randint(4, 10, (N, 1))
    x[:, : 9 if everywhere else 1, :2] += 2 * SIGNS[:, None]

    def read(tokens, mask):
        mean = (tokens[..., feature] * mask).sum(1) / mask.sum(1)
        return mean if everywhere else tokens[:, 0, feature]

    result = reliance_at_layer(Reader(nn.Identity(), read), {"x": x, "attention_mask": mask.long()})
    assert result.table.verdict["layer"] == verdict
    assert result.meta["pooling"]["layer"] == ("mean" if everywhere else "first, middle and last")
    assert (result.table.swap_flipped["layer"] > 0.9) == (verdict == "relies")


@pytest.mark.parametrize(("channel", "verdict"), [(1, "relies"), (0, "no reliance found")])
@pytest.mark.parametrize("everywhere", [True, False])
def test_convolutional_maps(channel, verdict, everywhere):
    x, where = torch.randn(N, 4, 3, 3), slice(None if everywhere else 1)
    x[:, :2, where, where] += 2.5 * SIGNS[..., None, None]
    model = Reader(nn.BatchNorm2d(4), lambda maps, _: maps[:, channel, where, where].mean((1, 2)))
    result = reliance_at_layer(model, x)
    assert result.table.verdict["layer"] == verdict
    assert result.meta["pooling"]["layer"] == ("mean" if everywhere else "each position")


@dataclass(frozen=True)
class Boxed:
    hidden: torch.Tensor


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda x: (x, None), lambda out: out[0]),
        (lambda x: {"hidden": x}, lambda out: out["hidden"]),
        (Boxed, lambda out: out.hidden),
        (lambda x: x.T, lambda out: out.T),
    ],
)
def test_a_layer_is_changed_whatever_it_is_wrapped_in(pack, unpack):
    x = torch.cat([3 * SIGNS, torch.zeros(N, 4)], 1) + torch.randn(N, 6)
    model = Reader(Reader(nn.Identity(), lambda x, _: pack(x)), lambda out, _: unpack(out)[:, 1])
    assert reliance_at_layer(model, x).table.swap_flipped["layer"] > 0.95


def test_a_skip_connection_around_the_layer_is_left_alone():
    class Bypass(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Identity()

        def forward(self, x):
            self.layer(x)
            return x[:, 1]

    x = torch.cat([3 * SIGNS, torch.zeros(N, 4)], 1) + torch.randn(N, 6)
    assert reliance_at_layer(Bypass(), x).table["shift"]["layer"] == 0


def classifiers():
    text, sound = torch.randint(1, 20, (1, 7)), torch.randn(1, 400)
    speech = {"conv_dim": (8,), "conv_kernel": (40,), "conv_stride": (40,), **TINY}
    speech |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    whisper = {"d_model": 16, "encoder_layers": 2, "encoder_attention_heads": 2}
    whisper |= {"encoder_ffn_dim": 16, "max_source_positions": 5, "num_mel_bins": 4}
    resnet = {"embedding_size": 8, "hidden_sizes": [8, 8], "depths": [1, 1]}
    return [
        ("Bert", "Sequence", {"vocab_size": 20, **TINY}, text),
        ("GPT2", "Sequence", {"vocab_size": 20, "n_embd": 16, "n_layer": 2, "n_head": 2}, text),
        ("Wav2Vec2", "Sequence", speech, sound),
        ("Wav2Vec2", "Sequence", speech | {"use_weighted_layer_sum": True}, sound),
        ("Whisper", "Audio", whisper, torch.randn(1, 4, 10)),
        ("ViT", "Image", {"image_size": 8, "patch_size": 4, **TINY}, torch.randn(1, 3, 8, 8)),
        ("ResNet", "Image", resnet, torch.randn(1, 3, 16, 16)),
    ]


@pytest.mark.parametrize(("family", "task", "settings", "example"), classifiers())
@torch.no_grad()
def test_a_hidden_state_is_all_that_later_layers_see(family, task, settings, example):
    """With one input's hidden state put into another's run, later states must be the first's."""
    config = getattr(transformers, f"{family}Config")(**settings)
    model = getattr(transformers, f"{family}For{task}Classification")(config).eval()
    session = ModelSession(model)
    donor, host = ({session.signature.required[0]: value} for value in (example, example.flip(-1)))
    expected = session.call(donor, hidden=True)
    hook_points = [
        HookPoint(str(index), None, index) for index in range(len(expected.hidden_states))
    ]
    sites = find_sites(session, hook_points, donor)
    assert not torch.equal(session.call(host).logits, expected.logits)
    for index, state in enumerate(expected.hidden_states):
        with sites[str(index)].editing(session, lambda _, state=state: state.clone()):
            found = session.call(host, hidden=True)
        torch.testing.assert_close(found.hidden_states[index:], expected.hidden_states[index:])
        if index == 0 or not settings.get("use_weighted_layer_sum"):
            assert torch.equal(found.logits, expected.logits)


def test_a_saved_classifier_is_loaded_with_its_head_and_its_class_names(rng, tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "cue", "plain", *"abcdefghijklmnop"]
    names = {"id2label": {0: "SAD", 1: "GLAD"}, "label2id": {"SAD": 0, "GLAD": 1}}
    config = transformers.BertConfig(vocab_size=len(words), initializer_range=0.3, **names, **TINY)
    model = transformers.BertForSequenceClassification(config).eval()
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)})
    texts = [
        " ".join([*3 * [words[5 + cue]], *rng.choice(words[7:], rng.integers(3, 6))]) for cue in CUE
    ]
    encoded = tokenizer(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        pooled = model.bert(**encoded).pooler_output
        axis = pooled[CUE == 1].mean(0) - pooled[CUE == 0].mean(0)
        model.classifier.weight[:] = torch.stack([0 * axis, axis])
        model.classifier.bias[1] = -pooled.mean(0) @ axis
        decided = model(**encoded).logits.argmax(1).numpy()
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    moods = np.array(["sad", "glad"])[TARGET]
    table = rs.reliance(tmp_path, texts, CUE, moods, batch_size=128).table
    assert table.index.tolist() == [f"hidden_states.{index}" for index in range(3)]
    assert (table.verdict == "relies").all()
    assert (table.accuracy == (decided == TARGET).mean()).all()
    with pytest.raises(rs.InputError, match="no class scores"):
        rs.reliance(model.bert, texts, CUE, TARGET, processor=tokenizer)
