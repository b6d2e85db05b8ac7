"""Gradients that have died away while the loss still differs from batch to batch.

When a run converges, both go. If only the gradient goes, the model is still wrong and can no longer
feel it: its output has saturated. Fires when the gradient has fallen 100 times further than the
noise, or 10 times if the noise is then 3 times what all the weights could do to the loss. Once the
loss has clearly fallen, its noise is taken for a sound floor.
"""

from jaxgrad.diagnose.facts import LONG_RUN, MARGIN, RunFacts
from jaxgrad.diagnose.rule import Evidence, Rule
from jaxgrad.diagnose.wording import CHECK_THE_BOUND


def check(facts: RunFacts) -> Evidence | None:
    loss = facts.loss
    if loss is None or facts.age < LONG_RUN or not loss.keeps_its_noise:
        return None
    # Some noise is luck that no model removes, such as a controller's starting state.
    if loss.fell:
        return None
    share = facts.gradient_share
    growth = facts.limits.exploding_growth / (MARGIN if facts.has_no_grip else 1)
    if not share * growth < min(loss.noise / loss.opening_noise, 1):
        return None
    return Evidence(values={"gradient_share": share, "noise": loss.noise})


RULE = Rule(
    id="fading-gradients",
    kind="collapse",
    check=check,
    message="The gradient has fallen to {gradient_share:.1e} of its first size, but the loss still "
    "changes by {noise:.2g} from step to step.",
    remedy=CHECK_THE_BOUND,
)
