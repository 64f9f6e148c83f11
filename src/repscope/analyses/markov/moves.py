"""EI of a grouping, and of every grouping one move away from it, in nats.

``rows`` has a row for each state to be grouped. Its first columns are those same states, and any
further ones are dead ends, which stay apart: joining outcomes never adds information.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

# Moves are scored in chunks of about this many numbers, which stay in the cache.
_CHUNK = 2**15
# A round scores about this many. Past that, each part tries only the likeliest groups.
_ROUND = 2**19
_FEWEST_TARGETS = 4
# The calls of one round take as long as scoring this many numbers.
_OVERHEAD = 10_000
# A dense product beats a sparse one up to about this many groups.
_DENSE_GROUPS = 48

# For each part: its flow to each group, from each group, and to itself.
_Flows = Sequence[np.ndarray]


class Moves(NamedTuple):
    """For each part that could move: its group, its best other group, and the EI after."""

    sources: np.ndarray
    targets: np.ndarray
    values: np.ndarray


def entropies(rows: np.ndarray) -> np.ndarray:
    """Along the last axis. Entries that rounding left just below 0 count as 0."""
    rows = np.maximum(rows, 1e-300)
    return -np.einsum("...i,...i->...", rows, np.log(rows))


class Grouped:
    """The flow between groups. One empty group is kept last, for a state to move into."""

    def __init__(self, rows: np.ndarray, labels: np.ndarray) -> None:
        self.rows = rows
        self.labels = np.unique(labels, return_inverse=True)[1]
        self.count = int(self.labels.max()) + 1
        self.sizes = np.bincount(self.labels, minlength=self.count + 1)
        if self.count <= _DENSE_GROUPS:
            self._members: Any = (np.arange(self.count + 1)[:, None] == self.labels).astype(float)
        else:
            cells = np.ones(len(labels)), (self.labels, np.arange(len(labels)))
            self._members = sparse.csr_array(cells, (self.count + 1, len(labels)))
        self._arriving = self._members @ rows
        self._flows = self._by_group(self._arriving)
        self._matrix = self._flows / np.maximum(self.sizes, 1)[:, None]
        self._entropies = entropies(self._matrix)
        self._totals = self._matrix.sum(0)
        self._noise = self._entropies.sum()
        self.value = float(entropies(self._totals / self.count) - self._noise / self.count)

    @property
    def cost(self) -> int:
        """About how many numbers one round of moves touches."""
        n, width = len(self.rows), self._flows.shape[1]
        return n * width * self._breadth(n) + self.rows.size // 4 + _OVERHEAD

    def state_moves(self, rng: np.random.Generator) -> Moves:
        n = len(self.rows)
        flows = self._by_group(self.rows), self._arriving[:, :n].T, self.rows.diagonal()
        return self._best(flows, np.ones(n, int), self.labels, rng)

    def mergers(self, rng: np.random.Generator) -> Moves:
        k = self.count
        flows = self._flows[:k], self._flows[:, :k].T, self._flows.diagonal()[:k]
        return self._best(flows, self.sizes[:k], np.arange(k), rng)

    def _by_group(self, flows: np.ndarray) -> np.ndarray:
        n = len(self.rows)
        if self.count <= _DENSE_GROUPS:
            return np.hstack([flows[:, :n] @ self._members.T, flows[:, n:]])
        # A sparse product from the right would transpose the flows first, which takes longer.
        ordered = flows.take(self._members.indices, axis=1)
        summed = np.add.reduceat(ordered, self._members.indptr[: self.count], axis=1)
        return np.hstack([summed, np.zeros((len(flows), 1)), flows[:, n:]])

    def _breadth(self, parts: int) -> int:
        return min(self.count + 1, max(_FEWEST_TARGETS + 3, _ROUND // parts // len(self._totals)))

    def _best(
        self, flows: _Flows, sizes: np.ndarray, sources: np.ndarray, rng: np.random.Generator
    ) -> Moves:
        """The best move of each part, which has ``sizes`` states and is in ``sources`` now."""
        leaving, arriving, _ = flows
        parts, breadth = len(sources), self._breadth(len(sources))
        if breadth > self.count:
            targets = np.tile(np.arange(breadth), (parts, 1))
        else:
            own = leaving / sizes[:, None]
            roots = [np.sqrt(side, dtype=np.float32) for side in (own, self._matrix)]
            likeness = roots[0] @ roots[1].T + own[:, : self.count + 1]
            likeness += arriving / np.maximum(self.sizes, 1)
            likeness[np.arange(parts), sources] = -1
            targets = np.argpartition(-likeness, breadth - 3, axis=1)[:, :breadth]
            # Noisy states gain from sharing one group, however unlike they are.
            targets[:, -3:-1] = self.sizes.argmax(), self.count
            targets[:, -1] = rng.integers(self.count, size=parts)
        part, flat = np.repeat(np.arange(parts), breadth), targets.ravel()
        values = np.full(len(part), -np.inf)
        alone = sizes[part] == self.sizes[sources[part]]
        real = np.flatnonzero((flat != sources[part]) & ~(alone & (flat == self.count)))
        columns = np.ascontiguousarray(self._matrix[:, : self.count + 1].T)
        column_entropies = entropies(columns)
        step = max(1, _CHUNK // len(self._totals))
        for start in range(0, len(real), step):
            at = real[start : start + step]
            p, a, b = part[at], sources[part[at]], flat[at]
            change, totals = self._after([flow[p] for flow in flows], sizes[p], a, b, columns)
            count = self.count - alone[at] + (self.sizes[b] == 0)
            noise = self._noise + change - column_entropies[a] - column_entropies[b]
            values[at] = (entropies(totals) - noise) / count + np.log(count)
        best = values.reshape(parts, breadth).argmax(1) + breadth * np.arange(parts)
        return Moves(sources, flat[best], values[best])

    def _after(
        self, flows: _Flows, size: np.ndarray, a: np.ndarray, b: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Moving a part from group a to b changes two rows and two columns, and nothing else.

        Returns the entropy of those as they become, less that of the two rows as they were; and
        the sum of all rows.
        """
        leaving, arriving, staying = flows
        each = np.arange(len(a))
        change = -self._entropies[a] - self._entropies[b]
        totals = self._totals - self._matrix[a] - self._matrix[b]
        for group, sign in ((a, -1), (b, 1)):
            row = self._flows[group] + sign * leaving
            redirected = arriving[each, group] + sign * staying
            row[each, a] -= redirected
            row[each, b] += redirected
            row /= np.maximum(self.sizes[group] + sign * size, 1)[:, None]
            change += entropies(row)
            totals += row
        shift = arriving / np.maximum(self.sizes, 1)
        shift[each, a] = shift[each, b] = 0
        change += entropies(columns[a] - shift) + entropies(columns[b] + shift)
        shifted = shift.sum(1)
        totals[each, a] -= shifted
        totals[each, b] += shifted
        return change, totals
