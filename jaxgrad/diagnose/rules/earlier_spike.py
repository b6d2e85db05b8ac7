"""A great spike from before the last 128 steps.

Fires when a layer's largest gradient was 30 times (`old_spike_factor`) both what came before it and
its level since. It is only noted unless the loss has stayed higher, it threw a weight by more
than its own norm, or the updates have stayed tiny, as Adam's do for thousands of steps after a huge
gradient.
"""

import numpy as np

from jaxgrad.diagnose.facts import MARGIN, RunFacts
from jaxgrad.diagnose.rule import Evidence, Rule
from jaxgrad.diagnose.spikes import (
    FEWEST_STEPS,
    HIGH,
    INSPECT_THE_BATCH,
    NEIGHBOURS,
    above_rounding,
    early_global_norm,
    quantile_of_nonzero,
    updates_around,
)
from jaxgrad.diagnose.updates import with_updates

HUGE = 1e3  # times the early norm: it slows Adam thirtyfold


def check(facts: RunFacts) -> Evidence | None:
    steps, limits = facts.steps, facts.limits
    peaks, peak_steps = (
        facts.signal("peaks.gradient_norm"),
        facts.signal("peaks.gradient_norm_step"),
    )
    rows = (peak_steps > steps.steps[0] + 1) & (
        peak_steps < facts.recent.steps[:1].max(initial=0) + FEWEST_STEPS
    )
    norms = steps.channel("gradient")
    rows &= peaks >= limits.old_spike_factor * norms[0]
    if not rows.any():
        return None
    factors = peaks / np.where(steps.steps[:, None] < peak_steps, norms, 0).max(axis=0)
    level = quantile_of_nonzero(np.where(steps.steps[:, None] == peak_steps, 0, norms), HIGH)
    rows &= above_rounding(facts) & np.isfinite(factors)
    rows &= np.minimum(factors, peaks / level) >= limits.old_spike_factor
    if not rows.any():
        return None
    worst = peak_steps[np.where(rows, factors, 0).argmax()]
    # An aftershock may be larger than the spike that set it off.
    step = int(peak_steps[rows & (peak_steps > worst - NEIGHBOURS)].min())
    before, after = updates_around(steps, step, rows)
    after = (
        after[with_updates(steps).steps[-len(after) :] >= step + NEIGHBOURS]
        if len(after)
        else after
    )
    shrunk = (
        len(before)
        and len(after)
        and (MARGIN * after[[0, -1]].max(axis=0) < before.min(axis=0)).any()
    )
    # The updates of a run that has learned shrink by themselves, so it takes more to blame a spike.
    size = np.linalg.norm(peaks[rows].astype(float)) / early_global_norm(facts)
    slowed = shrunk and size >= (HUGE if facts.learned else limits.spike_factor)
    set_back = facts.loss is not None and facts.loss.set_back(step)
    hurt = (set_back or _threw_weights(facts, rows, step)) and not facts.learned
    return Evidence(
        facts.names(rows, factors),
        {"factor": factors[rows].max()},
        step=step,
        harmless=not (slowed or hurt),
    )


def _threw_weights(facts: RunFacts, rows: np.ndarray, step: int) -> bool:
    # Until a run has shown that it bears its rate, the rate is the likelier cause.
    updates = facts.updates
    if updates is None or step - facts.snapshot.start < facts.limits.settling_steps:
        return False
    return bool((updates.peaks[rows & (updates.peak_steps == step)] > 1).any())


RULE = Rule(
    id="earlier-spike",
    kind="spike",
    check=check,
    message="The gradient of {layers} jumped to {factor:.3g} times its earlier norm at step "
    "{step}.",
    remedy=INSPECT_THE_BATCH,
)
