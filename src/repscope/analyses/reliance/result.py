"""The result of ``rs.reliance``."""

from dataclasses import dataclass

from repscope.core.results import Result

ENDS = ("", "_low", "_high")
_MEASURES = [name + end for name in ("flipped", "accuracy_change", "eer_change") for end in ENDS]
ERASURE_COLUMNS = (*_MEASURES, "flipped_random")
_BASICS = ("verdict", "decodable", "decodable_after", "chance", "accuracy", "eer")
_SWAPS = [f"swap_{column}" for column in ERASURE_COLUMNS]
COLUMNS = (*_BASICS, *ERASURE_COLUMNS, *_SWAPS, "shift", "shift_random", "shift_noise", "note")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Reliance(Result):
    """The result of ``rs.reliance``: a row for each layer.

    The columns:

    - ``verdict``: ``"relies"``, ``"no reliance found"`` or ``"inconclusive"``; ``note`` says why.
    - ``decodable``, ``decodable_after``, ``chance``: the balanced accuracy of a linear probe for
      the cue within each class, before and after erasure, and that of guessing.
    - ``accuracy``, ``eer``: the untouched model's. The EER columns are there for two classes.
    - ``flipped``, ``accuracy_change``, ``eer_change``: under erasure of the cue, each with a 95%
      interval in ``_low`` and ``_high``. ``flipped_random`` is under a random erasure.
    - ``swap_flipped`` and so on: the same, when the cue is exchanged for another of its values.
    - ``shift``, ``shift_random``: how far the swap and a random one move the logits, in standard
      deviations of the untouched ones. ``shift_noise`` is what estimation error can explain.
    """
