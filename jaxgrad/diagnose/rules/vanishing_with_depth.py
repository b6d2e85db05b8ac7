"""Gradients that shrink towards the input.

Fires when the RMS of the weights' gradients falls steadily (`depth_trend`) by 1,000 times
(`vanishing_span`) from a later stage to the first, or along the first axis of a scanned leaf. A
tenth of that is enough in a deep net whose loss has stalled at a fair rate.
"""

from jaxgrad.diagnose.facts import LONG_RUN, MARGIN, RunFacts
from jaxgrad.diagnose.rule import Evidence, Rule
from jaxgrad.diagnose.slopes import FEWEST_STAGES, chain_slope, stack_slope
from jaxgrad.diagnose.wording import STRENGTHEN


def check(facts: RunFacts) -> Evidence | None:
    span, updates = facts.limits.vanishing_span, facts.updates
    # In a shallow net, one small output layer gives such a slope, as a policy's head does.
    deep = all(len(chain) > FEWEST_STAGES for chain in facts.model.chains)
    if deep and facts.stalled and facts.age >= LONG_RUN and updates:
        span /= MARGIN if updates.peaks[updates.driven].max() >= facts.limits.timid_update else 1
    # A layer that starts at zero holds back those before it on purpose, until it has grown.
    rows = facts.model.weights & (facts.params_at_start != 0)
    slope = chain_slope(facts, facts.gradient_now, rows, 1 / span)
    if (slope := slope or stack_slope(facts, 1 / span)) is None:
        return None
    return Evidence(
        facts.names(slope.rows, -facts.rms(facts.gradient_now)),
        {"span": slope.span},
        {"first": slope.first, "later": slope.later},
        harmless=facts.learned,
    )


RULE = Rule(
    id="vanishing-with-depth",
    kind="vanishing",
    check=check,
    message="Gradients shrink towards the input: the RMS at {first} is {span:.1e} of that at "
    "{later}.",
    remedy=STRENGTHEN,
)
