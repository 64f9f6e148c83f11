"""The BROJA decomposition (Bertschinger, Rauh, Olbrich, Jost and Ay), with a proof of its accuracy.

It needs the largest H(T | A, B) among the distributions q that keep p(a, t) and p(b, t). A
primal-dual interior-point method finds it, and each step bounds the answer on both sides:

- any such q has an entropy that is not above it;
- any prices u, v with Σₜ exp(u[a, t] + v[b, t]) ≤ 1 for every (a, b) give −E[u + v], which by
  Gibbs' inequality is not below it.
"""

import numpy as np
from scipy.special import xlogy

from repscope.analyses.pid.outcomes import Outcomes
from repscope.core.errors import InputError
from repscope.stats.counts import indicators, joint_codes

# Each step solves a dense system with an equation for each (a, t) and (b, t) that occurs.
MOST_EQUATIONS = 3000
_MOST_COUPLINGS = 2 * 10**7
_MOST_STEPS = 150
# Numbers held at once, when several distributions are solved together.
_BATCH = 2**21
_TO_BOUNDARY = 0.95


def redundancy(joint: Outcomes, tolerance: float) -> tuple[np.ndarray, float]:
    """In nats: a lower bound for each distribution, and the widest duality gap above any."""
    cells = Support(joint)
    margins = np.hstack([side.shares for side in joint.with_target])
    batches = min(len(margins), 1 + len(margins) * cells.size // _BATCH)
    ends = [_solve(cells, batch, tolerance) for batch in np.array_split(margins, batches)]
    low, high = np.hstack(ends)
    apart = joint.information(joint.a) + joint.information(joint.b)
    return apart - joint.margin(joint.target).entropy + low, float((high - low).max(initial=0))


def effort(joint: Outcomes) -> float:
    """About how many operations a step takes. Raises if the problem is too large."""
    sizes = [np.bincount(side.lookup(joint.target)) for side in joint.with_target]
    equations = sum(int(size.sum()) for size in sizes)
    _check_size(equations, MOST_EQUATIONS, "pairs of a source's and the target's value")
    return equations**3 / 10 + 200 * float(sizes[0] @ sizes[1])


def _check_size(count: int, most: int, what: str) -> None:
    if count > most:
        raise InputError(
            f"BROJA takes up to {most:,} {what}, and this has {count:,}. Merge classes, or use "
            "method='williams_beer', which has no limit."
        )


class Support:
    """The outcomes that q may use: those whose (a, t) and (b, t) both occur.

    Leaving out the rest makes zeros harmless, since q can then be positive in every cell.

    Attributes:
        rows, columns: Each cell's (a, t) and (b, t), as places in one list of margins.
        pairs: Each cell's (a, b).
    """

    def __init__(self, joint: Outcomes) -> None:
        effort(joint)
        first, second = joint.with_target
        targets = first.lookup(joint.target), second.lookup(joint.target)
        self.split = len(targets[0])
        self.rows, columns = np.nonzero(targets[0][:, None] == targets[1])
        self.columns = columns + self.split
        self.target = np.concatenate(targets)
        # The values of b are numbered after those of a.
        source = np.r_[first.lookup(joint.a), second.lookup(joint.b) + joint.a.max() + 1]
        self.pairs = joint_codes(source[self.rows], source[self.columns])
        self.by_pair, self.by_source = indicators(self.pairs), indicators(source)
        self.by_margin = indicators(self.rows)
        self.by_margin.resize(len(self.rows), len(self.target))
        self.by_margin += indicators(self.columns)
        self._by_target = indicators(targets[0])
        self.ends = np.empty((2, self.pairs.max() + 1), int)
        self.ends[:, self.pairs] = source[self.rows], source[self.columns]
        count = int((np.bincount(self.pairs) ** 2).sum())
        _check_size(count, _MOST_COUPLINGS, "for |A|·|B|·|T|²")
        # The cells of one (a, b) are coupled through its total.
        self.coupled = (self.by_pair @ self.by_pair.T).tocoo().coords
        self.size = len(self.target) ** 2 + count

    def independent(self, margins: np.ndarray) -> np.ndarray:
        """The q with these margins in which the sources are independent given the target."""
        totals = (margins[:, : self.split] @ self._by_target)[:, self.target[self.rows]]
        return margins[:, self.rows] * (margins[:, self.columns] / np.maximum(totals, 1e-300))

    def pair_totals(self, values: np.ndarray) -> np.ndarray:
        return (values @ self.by_pair)[:, self.pairs]

    def spread(self, prices: np.ndarray) -> np.ndarray:
        return prices[:, self.rows] + prices[:, self.columns]


def _solve(cells: Support, margins: np.ndarray, tolerance: float) -> np.ndarray:
    """Limits from below and above on the largest entropy, for each row of ``margins``."""
    q = cells.independent(margins)
    # A barrier in proportion to each cell's start treats rare and common outcomes alike.
    weights, slack, prices = q.copy(), np.ones_like(q), np.zeros_like(margins)
    ends = np.array([[-np.inf], [np.inf]]).repeat(len(q), 1)
    unsolved, length = np.arange(len(q)), np.full((len(q), 1), 0.5)
    for _ in range(_MOST_STEPS):
        ends[0, unsolved] = np.fmax(ends[0, unsolved], _entropy_reached(cells, margins, q))
        ends[1, unsolved] = np.fmin(ends[1, unsolved], _entropy_limit(cells, margins, prices))
        going = ends[1, unsolved] - ends[0, unsolved] > tolerance
        if not going.any():
            break
        unsolved, margins, weights, q, slack, prices, length = (
            array[going] for array in (unsolved, margins, weights, q, slack, prices, length)
        )
        # After a short step, get back to the central path before going further along it.
        barrier = (q * slack).sum(1, keepdims=True) * np.maximum((1 - length) ** 2, 0.1)
        pull = np.maximum(barrier, tolerance / 10) * weights / q
        residual = np.log(q / cells.pair_totals(q)) - cells.spread(prices) - pull
        change, repricing = _newton(cells, margins, q, slack, residual)
        loosening = pull - slack - slack * change / q
        length = _step(q, change)
        q, prices = q + length * change, prices + length * repricing
        slack = slack + _step(slack, loosening) * loosening
    return ends


def _step(values: np.ndarray, change: np.ndarray) -> np.ndarray:
    return _TO_BOUNDARY / np.maximum((-change / values).max(1, keepdims=True), _TO_BOUNDARY)


def _newton(
    cells: Support, margins: np.ndarray, q: np.ndarray, slack: np.ndarray, residual: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The change of q and of the prices that meets the optimality conditions to first order."""
    # For each (a, b) the Hessian is diagonal less rank one, so its inverse is diagonal plus one.
    diagonal = q / (1 + slack)
    vector = diagonal / np.sqrt(cells.pair_totals(diagonal * slack))

    def inverse(values: np.ndarray) -> np.ndarray:
        return diagonal * values + vector * cells.pair_totals(vector * values)

    count, size = margins.shape
    one, other = cells.coupled
    entries = vector[:, one] * vector[:, other]
    entries[:, one == other] += diagonal[:, one[one == other]]
    offsets = size**2 * np.arange(count)[:, None]

    def block(down: np.ndarray, across: np.ndarray) -> np.ndarray:
        places = (offsets + down[one] * size + across[other]).ravel()
        return np.bincount(places, entries.ravel(), count * size**2).reshape(count, size, size)

    system = block(cells.rows, cells.columns)
    system += system.swapaxes(1, 2) + block(cells.rows, cells.rows)
    system += block(cells.columns, cells.columns)
    scale = system.diagonal(axis1=1, axis2=2) ** -0.5
    system *= scale[:, :, None] * scale[:, None, :]
    # Adding to u what is taken from v changes nothing, so the system is singular without this.
    system[:, range(size), range(size)] += 1e-14

    wanted = margins + (inverse(residual) - q) @ cells.by_margin
    repricing = scale * np.linalg.solve(system, (scale * wanted)[..., None])[..., 0]
    return inverse(cells.spread(repricing) - residual), repricing


def _entropy_reached(cells: Support, margins: np.ndarray, q: np.ndarray) -> np.ndarray:
    """H(T | A, B) of q, once rounding errors in its margins are mended."""
    kept = np.minimum(1, margins / (q @ cells.by_margin))
    q = q * np.minimum(kept[:, cells.rows], kept[:, cells.columns])
    q += cells.independent(np.maximum(margins - q @ cells.by_margin, 0))
    return -xlogy(q, q / cells.pair_totals(q)).sum(1)


def _entropy_limit(cells: Support, margins: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """−E[u + v], once any (a, b) that is overpriced has been mended at its rarer end."""
    with np.errstate(over="ignore", divide="ignore"):
        excess = np.log(np.exp(cells.spread(prices)) @ cells.by_pair)
    shares = margins @ cells.by_source
    first, second = cells.ends
    rarer = np.where(shares[:, first] < shares[:, second], first, second)
    cuts = np.zeros_like(shares)
    np.maximum.at(cuts, (np.arange(len(cuts))[:, None], rarer), excess)
    return (cuts * shares).sum(1) - (prices * margins).sum(1)
