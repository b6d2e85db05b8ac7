"""One group of parameters at a far lower rate than the rest.

Fires when some weights have hardly moved (`small_update`), and their updates are 100 times below
those of the others, which their gradients do not account for. A model that was not new takes 300
times, since a fine-tune may slow its base a hundredfold on purpose.
"""

import numpy as np

from jaxgrad.diagnose.facts import PRESENT_STEPS, RunFacts
from jaxgrad.diagnose.rule import Evidence, Rule

GAP, GAP_FROM_SCRATCH = 300.0, 100.0


def check(facts: RunFacts) -> Evidence | None:
    updates = facts.updates
    if updates is None or updates.inferred or not facts.settled:
        return None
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
    if not (gap >= limit and (normalised or rate_gap > limit**0.5)):
        return None
    return Evidence(
        facts.names(slow, -updates.peaks),
        {"update_ratio": updates.peaks[slow].max(), "gap": gap},
        step=facts.snapshot.start,
    )


RULE = Rule(
    id="slow-group",
    kind="update_too_small",
    check=check,
    message="No update moved {layers} by over {update_ratio:.1e} of their norm, {gap:.3g} times "
    "less than the other weights.",
    remedy="Raise the learning rate of this group. If it is meant to stand still, freeze it with "
    "`optax.set_to_zero()`.",
)
