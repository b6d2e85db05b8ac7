"""Free parameters that started far from anywhere useful.

A vector has no fan-in to judge its size by. Fires in a model without layers when one started with
an RMS above 30, and 90% of the sampled gradients have asked for it to be smaller, yet it has kept
half of its norm and a quarter of its gradient.
"""

from jaxgrad.diagnose.facts import LONG_RUN, MARGIN, NEARLY_ALL, RunFacts
from jaxgrad.diagnose.loss import MINOR_SHARE
from jaxgrad.diagnose.rule import Evidence, Rule


def check(facts: RunFacts) -> Evidence | None:
    if facts.model.is_layered or facts.age < LONG_RUN:
        return None
    sizes = facts.rms(facts.params_at_start)
    rows = facts.model.trained & (sizes > MARGIN * facts.limits.large_gain)
    # Half of all starts lie above a single number's optimum.
    rows &= (facts.shrinking_shares > NEARLY_ALL) & (facts.snapshot.leaves.sizes > 1)
    rows &= (2 * facts.weight_growth > 1) & (facts.gradient_growth > MINOR_SHARE)
    if not rows.any():
        return None
    values = {"rms": sizes[rows].max(), "norm_ratio": facts.weight_growth[rows].max()}
    return Evidence(facts.names(rows, sizes), values, step=facts.snapshot.start)


RULE = Rule(
    id="distant-start",
    kind="exploding",
    check=check,
    message="{layers} started with an RMS of {rms:.2g}. Nearly every gradient has asked for less, "
    "but {norm_ratio:.0%} of the norm is left.",
    remedy="Start these parameters near zero. If they are meant to be so large, train them in "
    "units of their own size, or raise the learning rate.",
)
