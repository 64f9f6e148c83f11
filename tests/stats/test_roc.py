import repscope as rs
from repscope.stats.roc import Ranking


def test_counting_a_row_twice_is_repeating_it(rng):
    scores, positive, copies = rng.normal(size=40), rng.random(40) < 0.5, rng.integers(3, size=40)
    repeated, kept = scores.repeat(copies), positive.repeat(copies)
    assert Ranking(scores, positive).eer(copies) == rs.eer(repeated[kept], repeated[~kept])
