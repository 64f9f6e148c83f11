"""What the caller has switched on does not reach the values, and the model keeps no trace."""

import copy
import pickle

import pytest
import torch
from torch import nn
from transformers import BertConfig, BertModel

import repscope as rs


@pytest.fixture
def bert():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    return BertModel(BertConfig(vocab_size=50, num_hidden_layers=4, **sizes)).eval()


def test_a_monitor_sees_no_change_in_a_frozen_transformer_and_makes_none(bert):
    ids, untouched = torch.randint(1, 50, (32, 6)), copy.deepcopy(bert)
    with rs.Monitor(bert, data=ids) as monitor:
        for _ in range(4):
            monitor.look()
    assert monitor.history.table.cka_start.to_numpy() == pytest.approx(1, abs=1e-5)
    found, expected = (m(ids, output_hidden_states=True).hidden_states for m in (bert, untouched))
    assert len(found) == 5
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("used_before", [False, True])
def test_a_capture_leaves_transformers_output_hooks_as_they_were(bert, used_before):
    ids = torch.randint(1, 50, (8, 6))
    bert(ids, output_hidden_states=used_before)
    before = [list(part._forward_hooks) for part in bert.modules()]
    rs.capture(bert, ids)
    assert [list(part._forward_hooks) for part in bert.modules()] == before
    if not used_before:  # those hooks cannot be pickled
        pickle.dumps(bert)
    assert len(bert(ids, output_hidden_states=True).hidden_states) == 5


class HooksItselfOnce(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.hooked = nn.Linear(3, 4), False

    def forward(self, x):
        if not self.hooked:
            self.hooked = bool(self.layer.register_forward_hook(lambda *passed: 2 * passed[2]))
        return self.layer(x)


def test_a_monitor_takes_back_a_hook_together_with_the_flag_that_guards_it():
    model, x = HooksItselfOnce(), torch.randn(32, 3)
    expected = copy.deepcopy(model)(x)
    with rs.Monitor(model, data=x) as monitor:
        monitor.look()
        monitor.look()
    torch.testing.assert_close(model(x), expected)


def test_the_callers_autocast_changes_no_value():
    model, x = nn.Sequential(nn.Linear(16, 8), nn.Tanh()), torch.randn(20, 16)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        acts = rs.capture(model, x, device="cpu")
        assert torch.is_autocast_enabled("cpu")
    torch.testing.assert_close(acts["1"], model(x).detach(), atol=1e-6, rtol=0)
