"""Williams and Beer's redundancy: for each value of the target, the lesser source's information."""

import numpy as np

from repscope.analyses.pid.outcomes import Outcomes
from repscope.stats.counts import indicators


def redundancy(joint: Outcomes) -> np.ndarray:
    """Σₜ p(t) · min over the sources s of KL(p(s | t) ‖ p(s)), in nats."""
    targets, specific = joint.margin(joint.target).shares, []
    for source, pairs in zip((joint.a, joint.b), joint.with_target, strict=True):
        value, target = pairs.lookup(source), pairs.lookup(joint.target)
        ratios = pairs.shares / targets[:, target] / joint.margin(source).shares[:, value]
        specific.append((pairs.shares * np.log(ratios)) @ indicators(target))
    return np.minimum(*specific).sum(1)
