"""Measures that pair the layers' neurons, and so do see a rotation."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from repscope.analyses.similarity.declaring import measure
from repscope.analyses.similarity.statistics.correlations import Correlations, NeuronPair
from repscope.core.errors import optional


def best_pairing(pair: NeuronPair) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Indices into each side's varying neurons, and their correlations."""
    correlations = pair.correlations.numpy()
    rows, columns = linear_sum_assignment(correlations, maximize=True)
    return rows, columns, correlations[rows, columns]


@measure(needs=Correlations, range=(-1, 1), invariances=["scale"], citation="Li et al. 2016")
def neuron_matching(pair: NeuronPair) -> float:
    """The mean correlation of the best one-to-one pairing of neurons."""
    return float(best_pairing(pair)[2].mean())


@measure(
    needs=Correlations, range=(-1, 1), invariances=["scale"], citation="Khosla and Williams 2023"
)
def soft_matching(pair: NeuronPair) -> float:
    """Neuron matching by optimal transport, in which layers of unequal width use them all."""
    if pair.x.dim == pair.y.dim:  # the best plan between equal uniform weights is a pairing
        return neuron_matching(pair)
    correlations = pair.correlations.numpy()
    weights = [np.full(size, 1 / size) for size in correlations.shape]
    plan = optional("ot", "transport").emd(*weights, 1 - correlations, numItermax=2**31 - 1)
    return min(1.0, float((plan * correlations).sum()))
