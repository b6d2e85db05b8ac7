"""Weight decay that outweighs the gradient.

Fires when most weights have shrunk to under half of their first norm, and the task did not ask for
it: their gradients resist, or their updates point at zero and their gradients do not. It also fires
when their gradients keep pulling them outwards in vain: strongly, or so that doubling one would
take off a tenth of the whole fall, or doubling all of them half. A penalty in the loss shows as
weights whose gradient keeps pointing at zero and fades with them, beside biases that keep theirs.
"""

import numpy as np

from jaxgrad.diagnose.facts import (
    ALIGNED,
    GROWN,
    LEANING,
    LONG_RUN,
    MARGIN,
    MOST_STEPS,
    NEARLY_ALL,
    PULLING,
    RunFacts,
)
from jaxgrad.diagnose.rule import Evidence, Rule
from jaxgrad.diagnose.updates import halfway

SHRUNK = 0.5
STEADY_PULL = 0.2  # a cosine, which batch noise dilutes


def check(facts: RunFacts) -> Evidence | None:
    model, ratios = facts.model, facts.weight_growth
    gradient, update = facts.signal("scale.cosine"), facts.signal("direction.parameter_cosine")
    kept, asked = facts.gradient_growth, np.fmax(gradient, facts.shrinking_shares) > NEARLY_ALL
    penalised = asked & (kept < LEANING * kept[model.biases].max(initial=0))
    loss, updates = facts.loss, facts.updates
    # Before a normalisation, a sound decay may shrink a weight tenfold while the loss falls.
    to_zero = (update < -ALIGNED) | (ratios * (MARGIN if facts.stalled else MARGIN**2) < 1)
    to_zero |= loss is not None and loss.gave_back_its_gain() and facts.stalled
    decayed = (gradient < -LEANING) | (to_zero & (gradient < LEANING))
    # A large gradient that pulls a weight outwards, and yet does not move it that way.
    pulled = gradient < -PULLING
    at_stake = -gradient * facts.gradient_now * facts.params_now
    # Any decay ends in such a balance, so a weaker pull counts only if little has been learnt.
    if loss and updates and facts.from_scratch:
        is_costly = loss.fall < MARGIN * np.maximum(loss.noise, at_stake * model.is_layered)
        could_have_grown = (facts.age * updates.midway > MARGIN) | (ratios < MOST_STEPS)
        is_asked = facts.shrinking_shares < 1 - MOST_STEPS
        pulled |= is_costly & is_asked & (ratios < GROWN) & could_have_grown
    held_back = pulled & (np.abs(update) < LEANING) & (kept * MARGIN**2 > 1)
    held_back &= facts.age >= LONG_RUN and facts.gradient_persists
    held_back |= _held_together(facts, at_stake[model.trained].sum())
    rows = model.weights & (((ratios < SHRUNK) & (decayed | penalised)) | held_back)
    # Decay is all that moves a network that huge steps have killed. With no steps, there is none.
    if updates and not 0 < updates.typical_peak <= (1 if _has_swollen(facts) else 2):
        rows &= held_back & (kept > LEANING) & (updates.typical_peak > 0)
    if 2 * rows.sum() <= model.weights.sum():
        return None
    values = {"norm_ratio": np.median(ratios[rows]), "cosine": np.median(gradient[rows])}
    return Evidence(facts.names(rows, -ratios), values, step=facts.snapshot.start)


def _held_together(facts: RunFacts, at_stake: float) -> np.ndarray:
    """The weights that have stopped growing, though what is `at_stake` rivals the whole gain."""
    loss, updates, steps = facts.loss, facts.updates, facts.steps
    if loss is None or updates is None or facts.age < 4 * LONG_RUN:
        return np.zeros_like(facts.model.weights)
    rows = (facts.signal("scale.cosine") < -STEADY_PULL) & (facts.shrinking_shares < LEANING)
    # Updates that follow the pull outwards are being lost in some other way.
    rows &= facts.signal("direction.parameter_cosine") < STEADY_PULL
    is_costly = at_stake > max(loss.fall / 2, loss.noise)
    has_stopped = facts.params_now * NEARLY_ALL < steps.channel("parameter")[halfway(steps)]
    could_have_grown = facts.age * updates.midway > 1
    return rows & has_stopped & could_have_grown & is_costly


def _has_swollen(facts: RunFacts) -> bool:
    """Under momentum, decay alone can swing a weight past zero, but never beyond its first size."""
    largest = facts.steps.channel("parameter").max(axis=0)
    return bool(np.median((largest / facts.params_at_start)[facts.model.weights]) > GROWN)


RULE = Rule(
    id="dominant-decay",
    kind="weight_decay",
    check=check,
    message="Decay holds {layers} at {norm_ratio:.2g} of their first norm. Their gradients "
    "lie at a cosine of {cosine:.2f} to them.",
    remedy="Lower the weight decay, or the penalty in the loss, a hundredfold. AdamW multiplies "
    "it by the learning rate; a decay added after the rate is not.",
)
