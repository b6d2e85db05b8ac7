"""A model that only tracks the mean of its targets.

A gradient that is made of many examples' errors has about the same norm in every batch. If it is
one number times a fixed direction, as when every output is set against the batch's mean, its norm
swings like that number. Fires when the norm typically changes 1.6-fold from step to step, every
weight's in step with the output bias's, and unrelated to the noise of the loss. Without a loss, 70%
of the sampled gradients must have asked for a smaller last layer, and that must have been new.
"""

import numpy as np

from jaxgrad.diagnose.batches import coupling, has_batches, swings, typical_gradients
from jaxgrad.diagnose.facts import PATIENCE, RunFacts
from jaxgrad.diagnose.rule import Evidence, Rule
from jaxgrad.diagnose.wording import CHECK_THE_PAIRING

SWING = 1.6  # The median is 2.4 for one normal variable, and 1.7 for the norm of two.
OWN_SWING = 0.65  # of the bias's, on a log scale: what is left to a weight that moves with it
COUPLED = 0.45
SPREAD = 0.05  # of the examples' errors, in units of the output: a closer fit has learnt them
SHARE_WITHOUT_LOSS = 0.7


def check(facts: RunFacts) -> Evidence | None:
    bias = facts.model.output_bias
    if bias is None or not has_batches(facts, PATIENCE):
        return None
    swing = float(swings(facts.recent.global_norms))
    if not (swing > SWING and _moves_as_one(facts, bias)) or _has_hard_examples(facts, bias):
        return None
    return Evidence(values={"swing": swing})


def _moves_as_one(facts: RunFacts, bias: int) -> bool:
    gradients = facts.recent.channel("gradient")
    # The errors of an absolute loss can cancel exactly.
    gradients = gradients[gradients[:, bias] > 0]
    if 2 * len(gradients) < len(facts.recent):
        return False
    felt = facts.gradient_now > facts.limits.weak_sensitivity * facts.gradient_now.max()
    own = swings(gradients[:, facts.model.matrices & felt] / gradients[:, [bias]])
    return bool((np.log(own) < OWN_SWING * np.log(swings(gradients[:, bias]))).all())


def _has_hard_examples(facts: RunFacts, bias: int) -> bool:
    """A few of them make the norm swing too, but the loss with it, and they ask for more output."""
    loss, shrinking = facts.loss, facts.shrinking_shares[facts.model.output]
    if loss is None:
        return not (shrinking > SHARE_WITHOUT_LOSS and facts.has_more_to_learn)
    is_separating = loss.is_still_falling() and 2 * shrinking < 1
    is_spread = loss.is_noisy and loss.noise > SPREAD * typical_gradients(facts)[bias]
    return bool(is_separating or not (is_spread and abs(coupling(facts)) < COUPLED))


RULE = Rule(
    id="mean-only-gradients",
    kind="collapse",
    check=check,
    message="The model seems to have learnt a constant: the gradient norm changes {swing:.2g}-fold "
    "between batches, in every layer alike, as a single number would.",
    remedy=CHECK_THE_PAIRING,
)
