"""The size of each layer's input, told from its gradients."""

import numpy as np

from jaxgrad.diagnose.facts import RunFacts
from jaxgrad.diagnose.rule import Evidence

# A bias whose gradient is this far below its weight's has none by symmetry, only rounding noise.
ROUNDING_NOISE = 1e-5
_ALIKE = 5.0
_BOUNDED_RMS = 2.0  # A tanh or a sigmoid hands on less.


def input_rms(facts: RunFacts, gradients: np.ndarray) -> np.ndarray:
    """A weight's gradient is its bias's times its input. NaN where there is no bias to tell."""
    rms = facts.rms(gradients)
    inputs = rms / facts.model.of_bias(rms)
    return np.where((inputs > 0) & (inputs * ROUNDING_NOISE < 1), inputs, np.nan)


def oversize_evidence(
    facts: RunFacts, layers: tuple[str, ...], values: dict[str, float], judged: np.ndarray
) -> Evidence:
    """Oversized outputs explode if the `judged` layers pass them on, and else they saturate."""
    inputs = input_rms(facts, facts.gradient_at_start)[judged]
    inputs = inputs[inputs > 0]
    if len(inputs):
        unbounded = np.quantile(inputs, 0.5, method="lower") > _BOUNDED_RMS
    else:
        # Unbounded layers scale the output alike, so the loss depends alike on each of them.
        strengths = (facts.gradient_at_start * facts.params_at_start)[judged]
        unbounded = strengths.max() <= _ALIKE * strengths.min()
    if (bias := facts.model.output_bias) is not None:
        # A recurrence hides its growth from its own gradients, but not from the output layer's.
        rms = facts.rms(facts.gradient_at_start)
        unbounded |= rms[facts.model.output] > facts.limits.large_output * rms[bias] > 0
    effect = "The layers pass it on." if unbounded else "Something like a tanh cuts it off."
    return Evidence(
        layers,
        values,
        {"effect": effect},
        step=int(facts.steps.steps[0]),
        harmless=facts.learned and not unbounded,
        kind="exploding" if unbounded else "saturated",
    )
