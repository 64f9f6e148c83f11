import numpy as np
import pytest

import repscope as rs
from tests import plain


@pytest.fixture
def models(rng):
    first, second = ([rng.normal(size=(60, 5)) for _ in range(depth)] for depth in (2, 3))
    near = [layer + 0.2 * rng.normal(size=layer.shape) for layer in first[::-1]]
    return {"first": first, "near": near, "other": second}


@pytest.mark.parametrize("measure", ["cka_debiased", "procrustes", "linear_regression"])
def test_distance_is_the_mean_best_match_both_ways(models, measure):
    def one_way(a, b):
        grid = np.array([[plain.MEASURES[measure](x, y) for y in models[b]] for x in models[a]])
        return grid.min(1).mean() if measure == "procrustes" else 1 - grid.max(1).mean()

    matrix = rs.compare_models(models, measure).matrix()
    for a, b in (("first", "near"), ("other", "first"), ("near", "other")):
        assert matrix.loc[a, b] == pytest.approx((one_way(a, b) + one_way(b, a)) / 2)


def test_best_matches_follow_the_measures_direction(models):
    for measure in ("cka", "procrustes"):
        found = rs.compare_models(models, measure).comparison("first", "near").best_matches()
        assert found.layer_b.tolist() == ["layer_1", "layer_0"]


def test_a_constant_layer_has_no_best_match(models):
    best = rs.compare([np.ones((60, 2)), models["first"][0]], models["near"]).best_matches()
    assert best.layer_b.isna().tolist() == [True, False]


def test_the_dendrogram_puts_kin_side_by_side(models):
    result = rs.compare_models(models)
    leaves = [tick.get_text() for tick in result.plot().axes[0].get_yticklabels()]
    assert abs(leaves.index("first") - leaves.index("near")) == 1
    assert "closest models are first and near" in rs.Report([result]).html()


def test_a_model_with_no_distance_leaves_the_rest(models):
    result = rs.compare_models({**models, "flat": np.ones((60, 2))})
    assert result.table.distance.isna().sum() == 3
    assert "constant" in rs.Report([result]).html()
    with pytest.raises(rs.UndefinedError, match="flat"):
        result.plot()
