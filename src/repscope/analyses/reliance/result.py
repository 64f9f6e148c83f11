"""The result of ``rs.reliance``."""

from dataclasses import dataclass

from repscope.core.results import Result

_MEASURES = ("flipped", "accuracy_change", "eer_change")
ERASURE_COLUMNS = (
    *(f"{measure}{end}" for measure in _MEASURES for end in ("", "_low", "_high")),
    "flipped_random",
)
COLUMNS = (
    "verdict",
    "decodable",
    "decodable_after",
    "chance",
    "accuracy",
    "eer",
    *ERASURE_COLUMNS,
    *(f"swap_{column}" for column in ERASURE_COLUMNS),
    "shift",
    "shift_random",
    "shift_noise",
    "note",
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Reliance(Result):
    """A row for each layer.

    ``decodable`` says that the layer holds the cue, and ``verdict`` whether the model uses it.
    ``flipped`` and the changes are those of erasing the cue; the ``swap_`` columns and ``shift``
    are those of exchanging it for another value. The EER columns are there for two classes.
    """
