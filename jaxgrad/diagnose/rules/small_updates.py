"""Weights that have never moved much, in a run that is not getting anywhere.

Fires when the typical weight's peak update ratio is below 3e-5 (`tiny_update`), or below 2e-4
(`small_update`) with a stalled loss. After 200 steps from scratch, about 0.002 (`timid_update`) is
enough if each step leaves the slope nearly as it was, or the loss still creeps down the slope that
it started on. A model without layers needs only to be on that slope. It waits 20 steps
(`settling_steps`), and for the end of a warm-up, unless that adds under 1e-7 a step to the ratio.
It is only noted if there may have been nothing left to learn.
"""

import numpy as np

from jaxgrad.diagnose.facts import (
    ALIGNED,
    GROWN,
    LONG_RUN,
    MARGIN,
    MOST_STEPS,
    NEARLY_ALL,
    PATIENCE,
    PULLING,
    RunFacts,
)
from jaxgrad.diagnose.rule import Evidence, Rule
from jaxgrad.diagnose.updates import Updates

SAME_SLOPE = 1.5  # A gradient within this factor of its first has not changed.
KEPT = 0.7  # of the gradient of a model without layers
# In update ratio a step. Ten thousand steps to a rate of 1e-4, as for BERT, make five times this.
SLOWEST_WARM_UP = 1e-7


def check(facts: RunFacts) -> Evidence | None:
    updates, limits = facts.updates, facts.limits
    if updates is None or updates.inferred or not facts.settled:
        return None
    if updates.warming_up and not _warms_up_for_ever(facts, updates):
        return None
    peak, fell = updates.typical_peak, facts.loss is not None and facts.loss.fell
    stalled = facts.stalled and not facts.snapshot.start
    tiny = peak < (limits.small_update if stalled else limits.tiny_update)
    tiny = tiny and (updates.creeping or not fell)
    has_waited = facts.age >= (PATIENCE if stalled else 2 * LONG_RUN)
    slow = has_waited and (facts.timid or _is_on_its_first_slope(facts, updates))
    if not (tiny or slow):
        return None
    # On a plain bowl a gain near 1 is normal, so there it is grounds for advice and no more.
    radial = (np.abs(facts.signal("scale.cosine")) > ALIGNED) & (facts.snapshot.leaves.sizes > 1)
    # Parameters that start at zero lie along their gradient on any slope.
    radial &= (facts.params_at_start > 0) | (facts.gradient_share < NEARLY_ALL)
    bowl = radial[updates.driven].all() or not np.ptp(facts.steps.global_norms)
    bowl = bowl or (
        facts.model.is_free and facts.age < 4 * LONG_RUN and facts.gradient_share < KEPT
    )
    values = {"update_ratio": np.median(updates.typical), "steps": facts.age}
    if updates.creeping and peak:
        values |= {"step_gain": updates.gain, "rate_factor": updates.room}
    gain = f" A step leaves {min(updates.gain, 1):.0%} of the slope." if updates.creeping else ""
    gain += " The updates are still growing, as in a warm-up." if updates.warming_up else ""
    return Evidence(
        facts.names(updates.driven, -updates.peaks),
        values,
        {"gain": gain},
        harmless=bool((bowl and not tiny) or not (facts.has_more_to_learn or updates.has_room)),
    )


def _warms_up_for_ever(facts: RunFacts, updates: Updates) -> bool:
    is_level = facts.loss is not None and facts.loss.fell_less_than(facts.loss.noise)
    is_slow = updates.typical_peak < SLOWEST_WARM_UP * facts.age * (MARGIN / 2 if is_level else 1)
    return is_slow and facts.age >= 2 * LONG_RUN and facts.from_scratch


def _is_on_its_first_slope(facts: RunFacts, updates: Updates) -> bool:
    rows = updates.driven
    if facts.model.is_free:
        # A few free parameters have no size to measure a step by.
        row = np.where(rows, facts.gradient_now, 0).argmax()
        kept = 2 * facts.gradient_now[row] > facts.gradient_at_start[rows].max()
        # Batch noise hides the step gain, but not a pull that has always had the same direction.
        is_pulled = facts.signal("scale.cosine")[row] < -PULLING
        is_following = facts.signal("direction.parameter_cosine")[row] > PULLING
        if kept and (updates.gain > MOST_STEPS or (is_pulled and is_following)):
            return True
    changes = np.abs(np.log(facts.gradient_growth[rows]))
    same = (changes < np.log(SAME_SLOPE)).all() and (facts.weight_growth[rows] < GROWN).all()
    loss = facts.loss
    creeping = loss is not None and loss.is_still_falling() and loss.fall < MARGIN * loss.noise
    return bool(
        same
        and facts.head is not None
        and creeping
        and facts.from_scratch
        and updates.typical_peak < facts.limits.timid_update
    )


RULE = Rule(
    id="small-updates",
    kind="update_too_small",
    check=check,
    message="For {steps:.0f} steps, an update has moved a weight by about {update_ratio:.1e} of "
    "its norm, and the run has hardly got anywhere.{gain}",
    remedy="Raise the learning rate, by `advice.rate_factor` where that was measured, else "
    "tenfold. If it looks "
    "right, check the schedule and the scale of the loss.",
)
