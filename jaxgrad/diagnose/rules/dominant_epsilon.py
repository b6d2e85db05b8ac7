"""Adam's or RMSprop's epsilon outweighs the gradient.

Both divide by the root of a second moment, with epsilon added. Where epsilon is the larger, updates
shrink with the gradient. Fires when it makes up 90% of that divisor in half of the weights, and
their updates have been small (`timid_update`) or have left the slope as it was.
"""

import numpy as np

from jaxgrad.diagnose.facts import NEARLY_ALL, RunFacts
from jaxgrad.diagnose.rule import Evidence, Rule


def check(facts: RunFacts) -> Evidence | None:
    updates, shares = facts.updates, facts.signal("epsilon.share")
    if updates is None or not facts.settled:
        return None
    # Parameters that start at zero have no size to measure a step by.
    is_slow = updates.peaks < facts.limits.timid_update
    # Once a run has converged, any epsilon is the larger. This one was from the start.
    was_larger = shares * facts.gradient_growth > 1 - shares
    is_slow |= updates.creeping & (was_larger | (2 * facts.gradient_share > 1))
    rows = updates.driven & (shares > NEARLY_ALL) & is_slow
    if 2 * rows.sum() < updates.driven.sum():
        return None
    share = np.median(shares[rows])
    return Evidence(
        facts.names(rows, shares),
        {"epsilon_share": share, "factor": share / (1 - share)},
        step=facts.snapshot.start,
    )


RULE = Rule(
    id="dominant-epsilon",
    kind="epsilon",
    check=check,
    message="Adam's epsilon is about {factor:.2g} times the gradient RMS of {layers}, so it "
    "shrinks their updates by as much.",
    remedy="Divide `eps` by a hundred times that factor, or scale the loss up.",
)
