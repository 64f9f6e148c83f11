from hypothesis import given
from hypothesis import strategies as st

from repscope.report.names import label, length, short_names

PARTS = st.sampled_from(["encoder", "x" * 30, "层" * 20, "layer_1", "1", "2", "mlp"])


@given(st.lists(st.lists(PARTS, min_size=1, max_size=6).map(".".join), min_size=1, unique=True))
def test_short_names_fit_and_still_differ(layers):
    names = short_names(layers)
    assert len(set(names)) == len(layers)
    assert max(map(length, names)) <= 28


def test_one_odd_name_does_not_cost_the_others_their_numbers():
    blocks = [f"vision_model.encoder.layers.{i}.self_attn.out_proj" for i in range(4)]
    assert short_names(["vision_model.embeddings", *blocks]) == ["embeddings", *"0123"]


def test_a_cjk_character_counts_as_two_letters():
    assert label("层" * 14) == "层" * 14
    assert label("层" * 15) == "层" * 6 + "…" + "层" * 7
