"""One group of parameters at a far lower rate than the rest.

Fires when some weights have hardly moved (`small_update`), and their updates are 100 times below
those of the others, which their gradients do not account for. A model that was not new takes 300
times, since a fine-tune may slow its base a hundredfold on purpose.

Any leaves count, at 15 times below the others' steps under Adam, if they hold the run back: for 300
steps nearly every gradient has pulled them the same way, and they still have most of its norm.
"""

import numpy as np

from jaxgrad.diagnose.facts import (
    ALIGNED,
    NEARLY_ALL,
    PATIENCE,
    PRESENT_STEPS,
    PULLING,
    RunFacts,
)
from jaxgrad.diagnose.loss import MINOR_SHARE
from jaxgrad.diagnose.rule import Evidence, Rule
from jaxgrad.diagnose.updates import Updates

GAP, GAP_FROM_SCRATCH, GAP_WHEN_LAGGING = 300.0, 100.0, 15.0


def check(facts: RunFacts) -> Evidence | None:
    updates = facts.updates
    if updates is None or updates.inferred or not facts.settled:
        return None
    if (found := _standing_still(facts, updates) or _lagging(facts, updates)) is None:
        return None
    slow, gap = found
    return Evidence(
        facts.names(slow, -updates.peaks),
        {"update_ratio": updates.peaks[slow].max(), "gap": gap},
        step=facts.snapshot.start,
    )


def _standing_still(facts: RunFacts, updates: Updates) -> tuple[np.ndarray, float] | None:
    driven = updates.driven & (facts.gradient_now > 0)
    slow = driven & (updates.peaks < facts.limits.small_update)
    if not slow.any() or not (others := driven & ~slow).any():
        return None
    gap = np.median(updates.peaks[others]) / np.median(updates.peaks[slow])
    steps = updates.steps[-PRESENT_STEPS:]
    rates = steps.channel("update").sum(axis=0) / steps.channel("gradient").sum(axis=0)
    limit = GAP_FROM_SCRATCH if facts.from_scratch else GAP
    # A small gradient makes a small update at the same rate, unless Adam scales it up.
    normalised = (facts.signal("epsilon.share")[slow] < 0.5).all()
    rate_gap = np.median(rates[others]) / np.median(rates[slow])
    return (slow, gap) if gap >= limit and (normalised or rate_gap > limit**0.5) else None


def _lagging(facts: RunFacts, updates: Updates) -> tuple[np.ndarray, float] | None:
    # Adam moves each entry by its rate at most, whatever the leaf's size or gradient.
    rows = facts.model.trained & (facts.signal("epsilon.share") < 0.5)
    if facts.age < 2 * PATIENCE or not rows.any():
        return None
    rates = facts.rms(updates.steps.channel("update").max(axis=0))
    gaps = np.median(rates[rows & (GAP_WHEN_LAGGING * rates >= rates[rows].max())]) / rates
    slow = rows & (gaps > (GAP_FROM_SCRATCH if facts.learned else GAP_WHEN_LAGGING))
    slow &= (facts.signal("scale.cosine") < -PULLING) & (facts.shrinking_shares < 1 - NEARLY_ALL)
    slow &= facts.signal("direction.parameter_cosine") > ALIGNED
    slow &= facts.gradient_growth > MINOR_SHARE
    held, whole = (np.linalg.norm(facts.gradient_now[each]) for each in (slow, rows))
    return (slow, float(np.median(gaps[slow]))) if 2 * held > whole else None


RULE = Rule(
    id="slow-group",
    kind="update_too_small",
    check=check,
    message="No update moved {layers} by over {update_ratio:.1e} of their norm, {gap:.3g} times "
    "less than the other weights.",
    remedy="Raise the learning rate of this group. If it is meant to stand still, freeze it with "
    "`optax.set_to_zero()`.",
)
