"""A branch that the model has learnt to do without, as when a posterior collapses.

Fires when 80% of the sampled gradients have asked for the branch's last layer to be smaller (60%
once it has halved), and the gradient of each of its weights has faded ten times further than that
of any other. It waits 300 steps, since a sound branch also begins by shrinking a random output.
"""

import numpy as np

from jaxgrad.diagnose.damage import silenced_branches
from jaxgrad.diagnose.facts import PATIENCE, RunFacts
from jaxgrad.diagnose.rule import Evidence, Rule
from jaxgrad.diagnose.wording import EXAMINE


def check(facts: RunFacts) -> Evidence | None:
    if facts.age < 2 * PATIENCE or not (rows := silenced_branches(facts)).any():
        return None
    growth = facts.gradient_growth
    return Evidence(facts.names(rows, -growth), {"gradient_share": np.median(growth[rows])})


RULE = Rule(
    id="silenced-branch",
    kind="collapse",
    check=check,
    message="The loss has kept asking for a smaller output from {layers}. Their gradient has "
    "fallen to {gradient_share:.1e} of its first size, far further than any other.",
    remedy="Give the term that pulls this output to zero, such as a KL divergence, a tenth of its "
    f"weight, or check that the others are summed and not averaged. {EXAMINE} weighs the terms.",
)
