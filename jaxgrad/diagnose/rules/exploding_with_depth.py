"""Gradients that grow towards the input.

Fires when their RMS at the first step rises steadily (`depth_trend`) by 300 times
(`exploding_span`) from a later stage to the first. It is only noted if the slope is gone and the
run has learned.
"""

from jaxgrad.diagnose.facts import MARGIN, RunFacts
from jaxgrad.diagnose.rule import Evidence, Rule
from jaxgrad.diagnose.slopes import chain_slope, stack_slope
from jaxgrad.diagnose.wording import WEAKEN


def check(facts: RunFacts) -> Evidence | None:
    model, span = facts.model, facts.limits.exploding_span
    # Weights that all damp a gradient cannot blow it up, unless a normalisation undoes that.
    if not model.scales.any() and 0 < MARGIN * facts.gains[model.matrices].max(initial=0) < 1:
        return None
    # In a ReLU net the weights' gradients are all equally huge; the biases' show the slope.
    # A loss may all but ignore the last bias, as a distance or a derivative does.
    vectors = model.trained & ~model.matrices & ~model.last
    for rows in (model.weights, vectors):
        slope = chain_slope(facts, facts.gradient_at_start, rows, span)
        lasts = slope and chain_slope(facts, facts.gradient_now, rows, span**0.5)
        if slope := slope or (lasts := stack_slope(facts, span)):
            return Evidence(
                facts.names(
                    model.module_rows(slope.rows) & model.trained,
                    facts.rms(facts.gradient_at_start),
                ),
                {"span": slope.span},
                {"first": slope.first, "later": slope.later},
                int(facts.steps.steps[0]),
                harmless=facts.learned and not lasts,
            )
    return None


RULE = Rule(
    id="exploding-with-depth",
    kind="exploding",
    check=check,
    message="Gradients grow towards the input: the RMS at {first} was {span:.1e} times that at "
    "{later}.",
    remedy=WEAKEN,
)
