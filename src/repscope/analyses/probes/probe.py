"""``rs.probe`` and ``rs.probe_components``."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch

from repscope.analyses.probes import metrics
from repscope.analyses.probes.networks import HIDDEN
from repscope.analyses.probes.result import ComponentProbes, Probes
from repscope.analyses.probes.tasks import Question, Study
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
    study = Study(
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
    for question in study.questions:
        found = study.run(question, [Variant(question.target), Variant(question.control)])
        outcomes[question.target.name] = {name: real for name, (real, _) in found.items()}
        for layer in study.layers:
            real, control = found.get(layer.name) or (None, None)
            place = {"layer": layer.name, "target": question.target.name}
            rows.append(place | study.row(question, real) | _control(question, control))
    return Probes(
        table=_table(study, rows),
        ids=[study.acts.ids[row] for row in study.items],
        questions={question.target.name: question for question in study.questions},
        outcomes=outcomes,
        **study.record(),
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
    study = Study(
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
    for question in study.questions:
        trained = min(len(question.split.rows(round_.train)) for round_ in question.split.rounds)
        limits = {layer.name: max(1, min(layer.dim, trained - 1)) for layer in study.layers}
        doubling = [2**power for power in range(max(limits.values()).bit_length() + 1)]
        asked = doubling if components is None else components
        counts = sorted({min(int(count), max(limits.values())) for count in asked})
        variants = [Variant(t, k) for k in counts for t in (question.target, question.control)]
        found = study.run(question, variants)
        for name, limit in limits.items():
            for index, count in enumerate(counts):
                real, control = found.get(name, [])[2 * index : 2 * index + 2] or (None, None)
                place = {"layer": name, "target": question.target.name}
                row = place | study.row(question, real) | _control(question, control)
                rows.append(row | {"components": min(count, limit)})
                if count >= limit:
                    break
    record = study.record()
    record["meta"]["centring"] = "each training set's own means; features are not rescaled"
    return ComponentProbes(table=_table(study, rows, "components"), **record)


def _control(question: Question, outcome: Outcome | None) -> dict[str, float]:
    if outcome is None:
        return {}
    tested = question.split.tested
    return {"control": metrics.score(outcome.scores[tested], question.control.take(tested))}


def _table(study: Study, rows: list[dict[str, Any]], *keys: str) -> pd.DataFrame:
    targets = [question.target for question in study.questions]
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
