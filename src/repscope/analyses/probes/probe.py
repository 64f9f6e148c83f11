"""``rs.probe`` and ``rs.probe_components``."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch

from repscope.analyses.probes import metrics
from repscope.analyses.probes.networks import HIDDEN
from repscope.analyses.probes.result import ComponentProbes, Probes
from repscope.analyses.probes.tasks import ProbeJob, ProbeTask
from repscope.analyses.probes.validation import Outcome, Variant
from repscope.core.errors import InputError, check_count


def probe(
    acts: Any,
    target: Any,
    groups: Any = None,
    split: Any = None,
    *,
    kind: str = "linear",
    hidden: int = HIDDEN,
    layers: str | Sequence[str] | None = None,
    task: str = "auto",
    folds: int | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> Probes:
    """Measure how well a label can be read from each layer, on rows that the probe has not seen.

    A high score shows that the layer holds the label, not that the model uses it: for that, see
    ``rs.reliance``. A group, a sample's tokens and repeated rows never straddle a split.

    Args:
        acts: Activations, a path, a dict or list of arrays, or one array.
        target: A label's name or an array. For several: a list of names, a dict or a table.
        groups: A label's name or an array, for rows that depend on each other, such as speaker.
        split: A label's name or an array of ``"train"``, ``"dev"`` (optional) and ``"test"``.
            By default every row is tested once, by cross-validation.
        kind: ``"linear"``; or the non-linear ``"mlp"``, or ``"attention"`` to pool tokens.
        hidden: The number of hidden units, for ``kind="mlp"``.
        layers: The layers to probe, by name. All of them by default.
        task: ``"classification"`` or ``"regression"``. By default strings, booleans, integers and
            floats with few whole values are classes, and other floats are numbers.
        folds: The number of folds. By default 5, or one for each group where there are under 10.
        seed: For the folds, the control's shuffle and a non-linear probe's training.
        device: Where to compute. ``"auto"`` takes a GPU if there is one.
    """
    probing = ProbeJob(
        acts,
        target,
        groups,
        split,
        kind=kind,
        hidden=hidden,
        layers=layers,
        task=task,
        folds=folds,
        seed=seed,
        device=device,
    )
    rows, outcomes = [], {}
    for probe_task in probing.probe_tasks:
        found = probing.run(probe_task, [Variant(probe_task.target), Variant(probe_task.control)])
        outcomes[probe_task.target.name] = {name: real for name, (real, _) in found.items()}
        for layer in probing.layers:
            real, control = found.get(layer.name) or (None, None)
            place = {"layer": layer.name, "target": probe_task.target.name}
            rows.append(place | probing.row(probe_task, real) | _control(probe_task, control))
    return Probes(
        table=_table(probing, rows),
        ids=[probing.acts.ids[row] for row in probing.items],
        probe_tasks={probe_task.target.name: probe_task for probe_task in probing.probe_tasks},
        outcomes=outcomes,
        **probing.record(),
    )


def probe_components(
    acts: Any,
    target: Any,
    groups: Any = None,
    split: Any = None,
    *,
    components: Sequence[int] | None = None,
    layers: str | Sequence[str] | None = None,
    task: str = "auto",
    folds: int | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> ComponentProbes:
    """Run the linear probe on each layer's leading principal components, for several counts.

    The components come from each fold's training rows. The other arguments are ``rs.probe``'s.

    Args:
        components: The counts to try. By default 1, 2, 4 and so on, up to the most that the width
            and the training rows allow. A larger count is lowered to that.
    """
    if components is not None:
        if isinstance(components, int) or not len(components):
            raise InputError("components must be a list of counts, such as [1, 2, 4].")
        for count in components:
            check_count("Each of components", count)
    probing = ProbeJob(
        acts,
        target,
        groups,
        split,
        kind="linear",
        layers=layers,
        task=task,
        folds=folds,
        seed=seed,
        device=device,
    )
    rows = []
    for probe_task in probing.probe_tasks:
        trained = min(
            len(probe_task.split.rows(round_.train)) for round_ in probe_task.split.rounds
        )
        limits = {layer.name: max(1, min(layer.dim, trained - 1)) for layer in probing.layers}
        doubling = [2**power for power in range(max(limits.values()).bit_length() + 1)]
        asked = doubling if components is None else components
        counts = sorted({min(int(count), max(limits.values())) for count in asked})
        variants = [Variant(t, k) for k in counts for t in (probe_task.target, probe_task.control)]
        found = probing.run(probe_task, variants)
        for name, limit in limits.items():
            for index, count in enumerate(counts):
                real, control = found.get(name, [])[2 * index : 2 * index + 2] or (None, None)
                place = {"layer": name, "target": probe_task.target.name}
                row = place | probing.row(probe_task, real) | _control(probe_task, control)
                rows.append(row | {"components": min(count, limit)})
                if count >= limit:
                    break
    record = probing.record()
    record["meta"]["centring"] = "each training set's own means; features are not rescaled"
    return ComponentProbes(table=_table(probing, rows, "components"), **record)


def _control(probe_task: ProbeTask, outcome: Outcome | None) -> dict[str, float]:
    if outcome is None:
        return {}
    tested = probe_task.split.tested
    return {"control": metrics.score(outcome.scores[tested], probe_task.control.take(tested))}


def _table(probing: ProbeJob, rows: list[dict[str, Any]], *keys: str) -> pd.DataFrame:
    targets = [probe_task.target for probe_task in probing.probe_tasks]
    names = [*map(metrics.headline, targets), *(c for t in targets for c in metrics.columns(t))]
    leading = ["layer", *(["target"] if len(targets) > 1 else []), *keys]
    table = pd.DataFrame(rows, columns=[*leading, *dict.fromkeys(names), "strength", "note"])
    for target in targets:
        if foreign := [
            name for name in dict.fromkeys(names) if name not in metrics.columns(target)
        ]:
            own, reason = (
                table["target"] == target.name,
                f"not for this target: {', '.join(foreign)}",
            )
            table.loc[own, "note"] = [f"{n}; {reason}" if n else reason for n in table["note"][own]]
    return table.set_index("layer")
