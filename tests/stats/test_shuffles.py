import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from repscope.stats.shuffles import corrected_p_values, draw_shuffles, mismatches

SIZES = st.lists(st.integers(1, 6), min_size=4, max_size=40).map(np.array)


@given(sizes=SIZES)
def test_a_shuffle_moves_whole_groups_and_repeats_no_row(sizes):
    shuffles = draw_shuffles(sizes, 5, seed=0)
    groups = np.repeat(range(len(sizes)), sizes)[shuffles.rows]
    assert set(groups) == set(range(len(sizes)))
    assert bool(shuffles.notes) == (len(groups) < sizes.sum())
    assert shuffles.orders[0].tolist() == list(range(len(groups)))
    for order in shuffles.orders:
        assert sorted(order.tolist()) == list(range(len(groups)))
        assert len(set(zip(groups, groups[order], strict=True))) == len(sizes)


@given(count=st.integers(4, 30), size=st.integers(1, 4))
def test_mismatches_pair_no_group_with_itself(count, size):
    groups = np.repeat(range(count), size)
    for order in mismatches(np.full(count, size), seed=0):
        assert sorted(order.tolist()) == list(range(len(groups)))
        assert (groups[order] != groups).all()


def test_the_best_of_many_null_cells_passes_at_the_stated_rate(rng):
    passed = [corrected_p_values(rng.normal(size=(40, 13))).min() <= 0.05 for _ in range(2000)]
    assert 0.035 < np.mean(passed) < 0.065  # three standard errors around 0.05
