"""Updates that move the weights by a good part of their own size.

It goes by the peak over the run, because too high a rate inflates the weights and so hides itself.
Fires when the median weight's peak update ratio is 0.6 (`huge_update`) and the run has not learned
or has blown up, or 0.2 (`large_update`) and the run has suffered: the loss overshot or stalled, or
units died. Half of that is enough if the weights have grown fivefold under a level loss. One
layer is enough if such steps have swollen it tenfold.
"""

import numpy as np

from jaxgrad.diagnose.damage import lost_layers
from jaxgrad.diagnose.facts import MARGIN, PRESENT_STEPS, RunFacts
from jaxgrad.diagnose.rule import Evidence, Rule
from jaxgrad.diagnose.updates import USUAL_RATIO
from jaxgrad.diagnose.wording import LOWER_THE_RATE


def check(facts: RunFacts) -> Evidence | None:
    updates, limits = facts.updates, facts.limits
    if updates is None:
        return None
    # Weights that start at zero have no scale of their own, so only harm can convict them.
    died_at_once = facts.dying and facts.steps.steps[-1] - facts.snapshot.start < PRESENT_STEPS
    died_far_out = died_at_once & (facts.rms(facts.params_now) > limits.large_gain)
    judged = updates.driven & (facts.sized | facts.overshot | died_far_out)
    if not judged.any():
        return None
    typical, worst = np.quantile(updates.peaks[judged], [0.5, 1], method="lower")
    # A parameter that starts small may leap to its proper size. One that is thrown ends far above.
    stuck = facts.head is not None and facts.loss is not None and not facts.loss.fell
    thrown = facts.blew_up or (facts.settled and (facts.inflated or stuck))
    huge = typical >= limits.huge_update and thrown
    # One layer with a rate of its own counts only when it is far out.
    swollen = judged & (np.minimum(facts.gains_now, facts.weight_growth) > MARGIN)
    huge |= (swollen & (updates.peaks > 1)).any()
    swollen &= (updates.peaks >= limits.large_update) & ~facts.model.last & facts.model.is_layered
    large = max(typical, worst / MARGIN) >= limits.large_update
    suffered = facts.overshot or facts.stalled or lost_layers(facts).any()
    # Steps that noise drives make the weights drift outwards, and get the loss no lower.
    adrift = facts.inflated and np.median(facts.weight_growth[judged]) > MARGIN / 2
    adrift = adrift and facts.loss is not None and not facts.loss.is_still_falling()
    adrift = adrift and 2 * typical >= limits.large_update
    if not (huge or swollen.any() or (large and suffered) or adrift):
        return None
    rows = judged & (updates.peaks >= min(limits.large_update, worst))
    ratios = updates.ratios[:, rows].max(axis=1)
    seen = np.flatnonzero(ratios >= limits.large_update)[:1]
    # Later updates are swollen by the damage, so the first large one tells how far off the rate is.
    first = np.median(updates.ratios[seen[0], rows]) if len(seen) else worst
    return Evidence(
        facts.names(rows, updates.peaks),
        {
            "weights": int(rows.sum()),
            "update_ratio": np.median(updates.peaks[rows]),
            "suggested_factor": USUAL_RATIO / max(first, limits.large_update),
        },
        step=int(min([*updates.steps.steps[seen], updates.peak_steps[rows].min()])),
        harmless=_has_recovered(facts)
        and not (huge and (facts.model.is_layered or facts.overshot)),
    )


def _has_recovered(facts: RunFacts) -> bool:
    """Free parameters have no units to lose, so a throw does them no lasting harm."""
    eased = not facts.overshot and 2 * facts.gradient_share < 1 and not facts.faded
    fell = facts.loss is not None and facts.loss.fell
    return facts.learned or (facts.model.is_free and (fell or eased))


RULE = Rule(
    id="large-updates",
    kind="update_too_large",
    check=check,
    message="Single updates moved {weights:.0f} weights by about {update_ratio:.2g} times their "
    "own norm; 0.001 to 0.01 is usual.",
    remedy=LOWER_THE_RATE,
)
