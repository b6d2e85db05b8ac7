"""Updates that raise the loss.

Gradient descent moves against the gradient. Momentum overshoots on up to a quarter of a healthy
run's steps, but parameters that keep moving with the gradient have lost a minus sign: in the
optimizer, or where its updates are applied. Fires when 60% of the sampled steps of most weights go
uphill, or 80% if the gradient has died away; or when the first 8 all did, and it has or the loss
has risen far.
"""

import numpy as np

from jaxgrad.diagnose.facts import FEWEST_SAMPLES, MARGIN, MOST_STEPS, PULLING, RunFacts
from jaxgrad.diagnose.inputs import ROUNDING_NOISE
from jaxgrad.diagnose.rule import Evidence, Rule

MAX_UPHILL_SHARE = 0.6


def check(facts: RunFacts) -> Evidence | None:
    uphill, applied = facts.signal("descent.uphill_share"), facts.applied_shares
    # A user may take the direction from `scale_by_adam`, and subtract it by hand.
    subtracted = applied < 0
    uphill = np.where(subtracted, 1 - uphill, uphill)
    judged = facts.model.weights & (facts.signal("descent.samples") >= FEWEST_SAMPLES)
    # Momentum coasts on for a while after the gradient has gone.
    limit = MOST_STEPS if facts.faded else MAX_UPHILL_SHARE
    rows = judged & ((uphill > limit) | _set_out_uphill(facts, subtracted)) & (applied != 0)
    # Decay may pull uphill on purpose, towards zero and against a gradient that pulls outwards.
    inwards = np.where(subtracted, 1, -1) * facts.signal("direction.parameter_cosine")
    rows &= ~(np.fmax(inwards, -facts.signal("scale.cosine")) > PULLING)
    rows &= ~(2 * facts.weight_growth < 1)
    # Without the parameters, only the outcome shows that the updates were not subtracted.
    rows &= ~np.isnan(applied) | facts.overshot | facts.blew_up
    # After huge steps it does so for good.
    rows &= not (facts.faded and facts.inflated)
    if facts.updates:
        rows &= ~((facts.updates.peaks > MARGIN) & (facts.gradient_growth < ROUNDING_NOISE))
    # A weight whose gradient has run away takes over the steps, and leaves the rest to chance.
    leads = facts.blew_up and rows[np.where(judged, facts.gradient_now, 0).argmax()]
    if 2 * rows.sum() <= judged.sum() and not leads:
        return None
    remedy = (
        "These updates already have their minus sign: add them with `optax.apply_updates`."
        if subtracted[rows].all()
        else "End the chain with `optax.scale_by_learning_rate(rate)`, which adds the minus sign, "
        "and keep the rate positive. To maximise something, negate the loss."
    )
    return Evidence(
        facts.names(rows, uphill),
        {"uphill_share": np.median(uphill[rows])},
        {"remedy": remedy},
        facts.snapshot.start,
        fatal=True,
    )


def _set_out_uphill(facts: RunFacts, subtracted: np.ndarray) -> np.ndarray:
    """A climb may end on a plateau, where the later steps show no direction."""
    slopes = facts.snapshot.signals.get("periods.slope", np.zeros(0))
    slopes = slopes[slopes != 0][:FEWEST_SAMPLES]
    has_climbed = len(slopes) == FEWEST_SAMPLES and (facts.overshot or facts.faded)
    return np.where(subtracted, (slopes < 0).all(), (slopes > 0).all()) & has_climbed


RULE = Rule(
    id="uphill-updates",
    kind="optimizer",
    check=check,
    message="The updates climb: {layers} moved with the gradient, not against it, on "
    "{uphill_share:.0%} of the sampled steps.",
    remedy="{remedy}",
)
