"""The grouping of a chain's states that has the most effective information."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy

from repscope.analyses.markov.chain import Chain
from repscope.analyses.markov.moves import Grouped, Moves, entropies
from repscope.analyses.markov.scales import BIT, Grouping
from repscope.core.errors import InputError
from repscope.core.progress import task

# 11 states have 678,570 groupings, and 12 have over four million.
MOST_EXHAUSTIVE = 11
MOST_STATES = 2048
# Gains below this many nats are rounding.
_TIE = 1e-10
# Restarts end after this many in a row have gained nothing, or this many numbers were touched.
_PATIENCE = 150
_BUDGET = 6e7
_STARTS = 6


def best_grouping(
    chain: Chain, rng: np.random.Generator, left: np.ndarray | None = None
) -> tuple[Grouping, str, float]:
    """The grouping, ``"exact"`` or ``"heuristic"``, and the bits that no grouping can exceed.

    ``left`` marks the states to group. Any of them that has no row is given the mean row.
    """
    if len(chain.states) > MOST_STATES:
        raise InputError(
            f"The search takes up to {MOST_STATES:,} states, and this has {len(chain.states):,}. "
            "Give a grouping of your own, or search the matrix that one leaves."
        )
    left = chain.totals > 0 if left is None else left
    order = np.argsort(~left, kind="stable")
    rows = chain.tpm.toarray()[order[: left.sum()]][:, order]
    unknown = ~rows.any(1)
    rows[unknown] = rows[~unknown].mean(0)
    if len(rows) <= MOST_EXHAUSTIVE:
        best = Grouped(rows, exhaustive(rows))
        ceiling = best.value
    else:
        best, ceiling = heuristic(rows, rng)
    labels = np.arange(len(order))
    if best.value > Grouped(rows, np.arange(len(rows))).value + _TIE:
        labels[: len(rows)] = best.labels
    codes = pd.factorize(labels[np.argsort(order)])[0]
    search = "exact" if best.value > ceiling - 1e-8 else "heuristic"
    return Grouping.of(codes.tolist()), search, max(0.0, float(ceiling), best.value) / BIT


def exhaustive(rows: np.ndarray) -> np.ndarray:
    """The best of all groupings, and of equally good ones that with the fewest groups."""
    n = len(rows)
    # A group is a bit mask, so the flow between any two can be looked up.
    subsets = (np.arange(2**n)[:, None] >> np.arange(n) & 1).astype(float)
    means = subsets @ rows / np.maximum(subsets.sum(1), 1)[:, None]
    flows, dead_ends = means[:, :n] @ subsets.T, means[:, n:]
    best, most = np.array([2**n - 1]), -np.inf
    for masks in _partitions(n):
        for chunk in np.array_split(masks, 1 + len(masks) * rows.shape[1] // 2**16):
            matrices = flows[chunk[:, :, None], chunk[:, None, :]]
            matrices = np.concatenate([matrices, dead_ends[chunk]], axis=2)
            values = entropies(matrices.mean(1)) - entropies(matrices).mean(1)
            if values.max() > most + _TIE:
                best, most = chunk[values.argmax()], values.max()
    return subsets[best].argmax(0)


def _partitions(n: int) -> list[np.ndarray]:
    """For 1 to n groups, every way to fill them, as rows of bit masks."""
    ways = [np.zeros((1, 0), np.int16)]
    for state in range(n):
        bit, grown = np.int16(1 << state), [np.zeros((0, 0), np.int16)]
        for count in range(1, state + 2):
            alone = np.pad(ways[count - 1], ((0, 0), (0, 1)), constant_values=bit)
            bits = bit * np.eye(count, dtype=np.int16)
            joined = [ways[count] | into for into in bits if count <= state]
            grown.append(np.concatenate([alone, *joined]))
        ways = grown
    return ways[1:]


def heuristic(rows: np.ndarray, rng: np.random.Generator) -> tuple[Grouped, float]:
    """A good grouping, and what none can exceed.

    It climbs from the best cuts of several trees of alike states, then from perturbed copies of the
    best so far.
    """
    noise = entropies(rows)
    ceiling = _capacity(rows, noise)
    best, spent, idle = Grouped(rows, np.arange(len(rows))), 0, 0
    if best.value > ceiling - _TIE:
        return best, ceiling
    with task("Searching groupings", _BUDGET) as advance:
        starts = _starts(rows)
        while idle < _PATIENCE and spent < _BUDGET:
            start = Grouped(rows, starts.pop() if starts else _perturbed(best, rng))
            # Among thousands of groups a climb can take hundreds of slow rounds, so one that has
            # not caught up with the best gives way to the next.
            found, cost = _climb(start, rng, _BUDGET / 10)
            if found.value > best.value + _TIE:
                found, more = _climb(found, rng, _BUDGET / 2)
                best, idle, cost = found, -1, cost + more
                ceiling = min(ceiling, _divergences(rows, 1 / best.sizes[best.labels], noise).max())
                if best.value > ceiling - _TIE:
                    break
            spent, idle = spent + cost, idle + 1
            advance(cost)
    return best, ceiling


def _capacity(rows: np.ndarray, noise: np.ndarray, rounds: int = 200) -> float:
    """A limit from above on the channel capacity, by Blahut and Arimoto's iteration.

    A grouping only reweights the inputs and blurs the outputs, so its EI cannot exceed this.
    """
    weights, least = np.ones(len(rows)), math.log(len(rows))
    for _ in range(rounds):
        distances = _divergences(rows, weights, noise)
        least = min(least, distances.max())
        weights = np.maximum(weights * np.exp(distances - distances.max()), 1e-200)
        weights /= weights.sum()
    return float(least)


def _divergences(rows: np.ndarray, weights: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Each row's divergence from a weighted mean row. The largest bounds the capacity."""
    mean = np.maximum(weights @ rows / weights.sum(), 1e-300)
    return -rows @ np.log(mean) - noise


def _starts(rows: np.ndarray) -> list[np.ndarray]:
    """The best groupings that the trees offer, one for each range of sizes. The best is last."""
    best: dict[int, tuple[float, np.ndarray]] = {}
    for labels in _cuts(rows):
        cut = Grouped(rows, labels)
        octave = round(math.log2(cut.count))
        if octave not in best or cut.value > best[octave][0]:
            best[octave] = cut.value, labels
    ranked = sorted(best.values(), key=lambda pair: pair[0])
    return [labels for _, labels in ranked[-_STARTS:]]


def _cuts(rows: np.ndarray) -> Iterator[np.ndarray]:
    """States clustered by where they lead in one step, by that and their origins, and later on."""
    n = len(rows)
    yield np.arange(n)
    counts = np.unique(np.r_[2 : min(n, 17), np.geomspace(min(n, 16), n, 24).astype(int)])
    inner = rows[:, :n].astype(np.float32)
    origins = inner.T / np.maximum(inner.sum(0), 1e-30)[:, None]
    later = np.linalg.matrix_power(inner, 3)
    for features in (rows, np.hstack([rows, origins]), later):
        roots = np.sqrt(features, dtype=np.float32)
        overlap = roots @ roots.T
        squared = overlap.diagonal() + overlap.diagonal()[:, None] - 2 * overlap
        distances = np.sqrt(np.maximum(squared[np.triu_indices(n, 1)], 0))
        tree = scipy.cluster.hierarchy.linkage(distances, "ward")
        labels = np.arange(n)
        for step, (first, second) in enumerate(tree[:, :2]):
            labels = np.where((labels == first) | (labels == second), n + step, labels)
            if n - step - 1 in counts:
                yield labels


def _climb(current: Grouped, rng: np.random.Generator, allowance: float) -> tuple[Grouped, int]:
    """Move states and merge groups until neither gains. Also returns what that cost."""
    cost = 0
    while cost < allowance:
        cost += current.cost
        better = _apply(current, current.state_moves(rng), np.arange(len(current.labels)))
        if better is current:
            better = _apply(current, current.mergers(rng), current.labels)
        if better is current:
            break
        current = better
    return current, cost


def _apply(current: Grouped, moves: Moves, parts: np.ndarray) -> Grouped:
    """Make as many gaining moves at once as still gain. ``parts`` says who moves with whom."""
    gaining = np.flatnonzero(moves.values > current.value + _TIE)
    chosen, giving, taking = [], set(), set()
    for part in gaining[np.argsort(-moves.values[gaining], kind="stable")]:
        # Two states that each join the other would only swap.
        if moves.sources[part] not in taking and moves.targets[part] not in giving:
            chosen.append(part)
            giving.add(moves.sources[part])
            taking.add(moves.targets[part])
    # Each state that leaves to be alone gets a group of its own.
    fresh = current.count + np.arange(len(moves.targets))
    targets = np.where(moves.targets == current.count, fresh, moves.targets)
    best = current
    while chosen:
        homes = moves.sources.copy()
        homes[chosen] = targets[chosen]
        tried = Grouped(current.rows, homes[parts])
        if tried.value > best.value + _TIE / 2:
            best = tried
        elif best is not current:
            break
        chosen = chosen[: len(chosen) // 2]
    return best


def _perturbed(best: Grouped, rng: np.random.Generator) -> np.ndarray:
    """A grouping that differs by more than single moves can undo."""
    labels, n = best.labels.copy(), len(best.labels)
    state = rng.integers(n)
    way = rng.integers(5)
    if way == 0:  # a new group, of a state and those that lead where it does
        likeness = np.sqrt(best.rows * best.rows[state]).sum(1)
        labels[np.argsort(-likeness)[: rng.integers(1, 2 + n // best.count)]] = n
    elif way == 1:  # a group falls apart, into a few or into single states
        inside = np.flatnonzero(labels == labels[state])
        labels[inside] = n + rng.integers(rng.choice([2, 3, n]), size=len(inside))
    elif way == 2:  # some groups become one
        joined = rng.choice(best.count, rng.integers(2, max(3, best.count // 2 + 1)))
        labels[np.isin(labels, joined)] = n
    elif way == 3:  # some states scatter
        scattered = rng.random(n) < rng.uniform(0.1, 0.5)
        labels[scattered] = rng.integers(best.count + 1, size=scattered.sum())
    else:
        labels = rng.integers(rng.integers(2, best.count + 3), size=n)
    return labels
