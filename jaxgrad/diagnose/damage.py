"""Layers that started alive and have stopped learning."""

import numpy as np

from jaxgrad.diagnose.facts import MARGIN, MOST_STEPS, RunFacts, shared
from jaxgrad.diagnose.units import idle_outputs, under_large_bias

_MAJORITY = 0.6


@shared
def lost_layers(facts: RunFacts) -> np.ndarray:
    """The weights whose units have died, or whose share of the gradient has all but gone."""
    dead = _started_alive(facts) & (idle_outputs(facts) >= facts.limits.dead_share)
    return dead | faded_layers(facts, facts.limits.vanishing_span**0.5)


def faded_layers(facts: RunFacts, factor: float) -> np.ndarray:
    """The weights whose share of the gradient has fallen by `factor`."""
    start, now = _shares(facts, facts.gradient_at_start), _shares(facts, facts.gradient_now)
    # Parameters that stand side by side converge each in its own time.
    return _started_alive(facts) & ~(now * factor > start) & facts.model.is_layered


@shared
def _started_alive(facts: RunFacts) -> np.ndarray:
    """Without the weights that were dead before any update, or that the loss has switched off."""
    had_gradient = _shares(facts, facts.gradient_at_start) * facts.limits.vanishing_span > 1
    excused = under_large_bias(facts) | silenced_branches(facts)
    return facts.model.matrices & had_gradient & ~excused


def onset_of_damage(facts: RunFacts, rows: np.ndarray) -> int:
    """The first kept step at which `rows` had far less than their first share of the gradient."""
    shares = _shares(facts, facts.steps.channel("gradient"))[:, rows]
    faded = np.flatnonzero(np.median(shares / shares[0], axis=1) * MARGIN < 1)
    # Units can die without that, and no history of them is kept.
    return int(facts.steps.steps[faded[0] if len(faded) else -1])


def _shares(facts: RunFacts, norms: np.ndarray) -> np.ndarray:
    return norms / norms[..., facts.model.trained].max(axis=-1, keepdims=True)


@shared
def silenced_branches(facts: RunFacts) -> np.ndarray:
    """The weights of each branch that the loss has asked to fall silent, and no longer needs."""
    model, growth = facts.model, facts.gradient_growth
    found = np.zeros_like(model.matrices)
    for rows in model.branches:
        last = rows & model.last & model.matrices
        own, others = (model.matrices & np.isfinite(growth) & side for side in (rows, ~rows))
        if last.any() and own.any() and others.any():
            faded = growth[own].max() * MARGIN < growth[others].min()
            # Once the layer has obeyed, its gradients are noise and ask either way.
            needed = np.where(2 * facts.weight_growth[last] < 1, _MAJORITY, MOST_STEPS)
            found |= own & faded & (facts.shrinking_shares[last] > needed).all()
    return found
