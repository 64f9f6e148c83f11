"""The rule that turns a layer's measurements into a verdict."""

from dataclasses import dataclass

RELIES, NO_RELIANCE, INCONCLUSIVE = "relies", "no reliance found", "inconclusive"

# Shifts are in standard deviations of the model's logits. Any trained model gives every direction
# some accidental weight, so an effect also has to be large enough to matter.
SMALLEST_SHIFT = 0.2
SMALLEST_FLIPS = 0.01
# A shift this large, and this many times the control's, needs no support from untouched outputs.
_PLAIN_SHIFT, _PLAIN_RATIO = 0.5, 3
# Where estimation error reaches this, finding nothing says nothing.
_BLIND = 1.0
# The share of the probe's lead over chance that an erasure may leave.
_MOST_LEFT = 0.5


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """One layer's measurements.

    Attributes:
        lead, lead_after: How far above chance the cue is decodable, before and after erasure.
        shift: How far a swap of the cue moves the logits.
        random: How far a random swap of the same rank and size does; 0 if there is none.
        noise: The most that error in the fitted cue explains.
        extra_flips: The least that a swap flips beyond a random one, at 95% confidence.
        association: How far the untouched logits differ by cue within the target's classes.
    """

    lead: float
    lead_after: float
    shift: float
    random: float
    noise: float
    extra_flips: float
    association: float


def judge(evidence: Evidence) -> tuple[str, str]:
    """The verdict, and its reason where one is needed."""
    e = evidence
    matters = e.shift >= SMALLEST_SHIFT or e.extra_flips >= SMALLEST_FLIPS
    if matters and e.shift > max(e.noise, e.random):
        # A shifted row may be one that no input gives, so untouched outputs have to concur.
        if e.association or e.shift >= max(_PLAIN_SHIFT, _PLAIN_RATIO * e.random):
            return RELIES, ""
        return INCONCLUSIVE, (
            "a swap moves the outputs a little, but untouched outputs do not differ by the cue"
        )
    if e.shift == e.random == e.noise == 0:
        return NO_RELIANCE, "the outputs do not depend on this layer"
    if e.association >= SMALLEST_SHIFT:
        return INCONCLUSIVE, (
            "the outputs differ by the cue within a class, but a swap here does no more than its "
            "controls: the cue may act non-linearly, by another path, or through what comes with it"
        )
    if e.lead_after > _MOST_LEFT * e.lead:
        return INCONCLUSIVE, (
            "the intervention did not take: the cue is still decodable after erasure; add rows"
        )
    if e.noise > _BLIND:
        return INCONCLUSIVE, "too few rows or groups: even a large effect could hide in the error"
    return NO_RELIANCE, ""


def judge_unreadable(is_output: bool, association: float) -> tuple[str, str]:
    """For a layer from which no probe reads the cue."""
    if is_output and association < SMALLEST_SHIFT:
        return NO_RELIANCE, "this layer is the model's output, and the cue does not show in it"
    return INCONCLUSIVE, (
        "the intervention did not take: the cue is not linearly decodable here, so there is "
        "nothing to erase or swap"
    )
