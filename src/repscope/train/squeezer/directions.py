"""Which directions a macro state should start from, judged by the micro dynamics.

Gradient descent rarely turns a poor choice into a good one, so three are tried.
"""

import torch
from torch import Tensor

from repscope.train.squeezer.network import Squeezers
from repscope.train.squeezer.training_data import TrainingData

_SAMPLES = 1024
# The search looks among this many directions, for this many coordinates.
_SEARCHED, _FOUND = 8, 3
_CANDIDATES, _WAVES, _REFINEMENTS = 96, 24, (0.4, 0.15)


class MicroPredictions:
    """The predictions of micro models, one for each repeat, on states that they were trained on.

    Attributes:
        variances: How much each model predicts along each direction, the most first.
    """

    def __init__(self, micro: Squeezers, data: TrainingData) -> None:
        self._micro, self._generator = micro, data.generator
        split = data.rows_for(torch.arange(len(micro)))
        self._x, _ = data.states(split.draw(max(_SAMPLES, 16 * micro.layout.micro), data.generator))
        predicted = micro.predict(self._x).double()
        self._predicted = predicted - predicted.mean(2, keepdim=True)
        covariance = self._predicted @ self._predicted.mT / predicted.shape[2]
        self.variances, self._best_predicted = _by_size(covariance)

    def bases(self, most: int) -> Tensor:
        """(3, repeats, d, d) orthogonal matrices, of which up to ``most`` rows will be kept."""
        searched = [self._search(repeat, min(most, _FOUND)) for repeat in range(len(self._micro))]
        return torch.stack([self._best_predicted, self._most_used(), torch.stack(searched)])

    def _most_used(self) -> Tensor:
        """The eigenvectors of the mean of JᵀJ, which is that of a random output's gradient."""
        x = self._x
        probe = self._normal(*x.shape)
        whole = torch.func.vjp(self._micro.predict, x)[1](probe)[0].double()
        # The linear part's share is known exactly, so only what the rest adds is sampled.
        linear = self._micro.parts["dynamics.linear"].double() + torch.eye(x.shape[1]).to(whole)
        straight = linear.mT @ probe.double()
        added = (whole @ whole.mT - straight @ straight.mT) / x.shape[2]
        return _by_size(linear.mT @ linear + added)[1]

    def _search(self, repeat: int, count: int) -> Tensor:
        """Directions, one at a time, of which the predictions are most nearly a smooth function.

        Where states lie on a curved surface, the best predicted direction may fold it over.
        """
        basis = self._best_predicted[repeat]
        near = basis[:_SEARCHED]
        x = near.float() @ self._x[repeat, :, :_SAMPLES]
        target = self._predicted[repeat, :, :_SAMPLES].float()
        reach = self.variances[repeat, :_SEARCHED].float().clamp_min(1e-4).sqrt()
        found = x.new_zeros(0, len(x))
        for _ in range(count):
            waves = self._normal(_WAVES, len(found) + 1) * 2.5 / (len(found) + 1)
            best = torch.zeros_like(reach)
            for radius in (1, *_REFINEMENTS):
                tried = best + radius * reach * self._normal(_CANDIDATES, len(x))
                tried = torch.nn.functional.normalize(tried - tried @ found.T @ found, dim=1)
                rows = torch.cat([found.expand(_CANDIDATES, -1, -1), tried[:, None]], 1)
                best = tried[_explained(rows @ x, waves, target).argmax()]
            found = torch.cat([found, best[None]])
        return torch.linalg.qr(torch.cat([found.double() @ near, basis]).T).Q.T

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, dtype=torch.float32).to(self._x.device)


def _explained(z: Tensor, waves: Tensor, target: Tensor) -> Tensor:
    """For each candidate's coordinates, what ridge regression on sine waves of them explains."""
    phases = torch.arange(len(waves)).to(z)[:, None]
    features = torch.cat([z.clamp(-4, 4), (waves @ z + phases).sin()], 1)
    features -= features.mean(2, keepdim=True)
    gram = features @ features.mT + torch.eye(features.shape[1]).to(z)
    cross = features @ target.T
    return (cross * torch.linalg.solve(gram, cross)).sum((1, 2))


def _by_size(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues from the largest down, and the eigenvectors as rows."""
    values, vectors = torch.linalg.eigh(matrices)
    return values.flip(-1), vectors.flip(-1).mT
