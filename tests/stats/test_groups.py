import numpy as np
import pytest

import repscope as rs
from repscope.engine.layer import open_layers
from repscope.stats.groups import find_groups, group_codes


@pytest.fixture
def tokens(rng):
    return rs.Activations({"x": rng.normal(size=(8, 12))}, ids=np.arange(8) // 2)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(None, [0, 0, 1, 1, 2, 2, 3, 3]), (list("zzaazzmm"), [0, 0, 1, 1, 0, 0, 2, 2])],
)
def test_every_analysis_gets_the_same_groups(tokens, labels, expected):
    assert group_codes([tokens], [None], labels).tolist() == expected
    assert find_groups(tokens, open_layers(tokens, "cpu"), labels).of_row.tolist() == expected


def test_labels_that_split_a_sample_are_joined_for_a_probe_and_refused_elsewhere(tokens):
    labels = list("aaabbbcc")
    joined = find_groups(tokens, open_layers(tokens, "cpu"), labels)
    assert joined.of_row.tolist() == [0, 0, 0, 0, 0, 0, 1, 1]
    with pytest.raises(rs.InputError, match="splits the rows of one sample"):
        group_codes([tokens], [None], labels)
