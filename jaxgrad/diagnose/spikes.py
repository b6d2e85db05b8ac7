"""Finds sudden jumps in the norms of single layers."""

import dataclasses

import numpy as np

from jaxgrad.diagnose.facts import RunFacts, shared
from jaxgrad.diagnose.inputs import ROUNDING_NOISE
from jaxgrad.diagnose.rule import Evidence
from jaxgrad.diagnose.updates import UPPER_QUARTILE, with_updates
from jaxgrad.diagnose.wording import quote
from jaxgrad.records.snapshot import Trace

NEIGHBOURS = 32  # steps: a spike is compared with these, before it and after it
CLOSEST = 8  # of them
FEWEST_STEPS = 5
HIGH = 0.9  # the quantile that stands for a layer's level
ORDINARY_SWING = 4.0  # between the high and the low steps of a calm layer

INSPECT_THE_BATCH = (
    "Inspect the batch at this step. `jaxgrad.guard(tx)` skips such a step, and "
    "`optax.clip_by_global_norm(report.advice.clip_norm)` before the optimizer tames it."
)


def quantile_of_nonzero(values: np.ndarray, quantile: float) -> np.ndarray:
    """For each column; inf if it has too few nonzero values to judge by."""
    counts = np.count_nonzero(values, axis=0)
    places = len(values) - counts + np.floor(quantile * (counts - 1)).astype(int)
    found = np.take_along_axis(np.sort(values, axis=0), places.clip(0, len(values) - 1)[None], 0)
    return np.where(counts >= FEWEST_STEPS, found[0], np.inf)


def early_level(steps: Trace, channel: str) -> np.ndarray:
    """Each row's level while it was learning most: the upper quartile of its early steps."""
    values = steps.channel(channel)
    early = quantile_of_nonzero(values[steps.steps - steps.steps[0] <= NEIGHBOURS], UPPER_QUARTILE)
    # A run that blew up within those steps must not set the level.
    early = np.minimum(early, ORDINARY_SWING * quantile_of_nonzero(values[: 2 * FEWEST_STEPS], 1))
    return np.where(np.isfinite(early), early, 0)


@shared
def early_global_norm(facts: RunFacts) -> float:
    return float(
        np.linalg.norm(early_level(facts.steps, "gradient")[facts.model.trained].astype(float))
    )


@shared
def above_rounding(facts: RunFacts) -> np.ndarray:
    """The trained rows, without those whose gradient is rounding noise, like a key bias."""
    model, rms = facts.model, facts.rms(facts.steps.channel("gradient").max(axis=0))
    largest = np.zeros_like(rms)
    np.maximum.at(largest, model.modules, rms)
    return model.trained & (model.matrices | (rms > ROUNDING_NOISE * largest[model.modules]))


def spike_factors(
    facts: RunFacts, steps: Trace, channel: str, floor: np.ndarray, quantile: float
) -> np.ndarray:
    """`[steps, rows]`: how many times the `quantile` of the steps before each spike was, or 0."""
    values, limit = steps.channel(channel), facts.limits.spike_factor
    factors = np.zeros(values.shape)
    suspects = values > limit * floor
    if len(values) <= FEWEST_STEPS or not suspects.any():
        return factors
    suspects &= above_rounding(facts) & (values > limit * quantile_of_nonzero(values, 1 - HIGH))
    for place in np.flatnonzero(suspects[FEWEST_STEPS:].any(axis=1)) + FEWEST_STEPS:
        rows = suspects[place]
        earlier = values[max(place - NEIGHBOURS, 0) : place, rows]
        baseline = quantile_of_nonzero(earlier, quantile)
        jumps = values[place, rows] / baseline
        # A layer that already swings has to jump further, above all in the turbulent first steps.
        settled = steps.steps[place] >= facts.limits.settling_steps
        swing = (
            baseline / quantile_of_nonzero(earlier, 1 - HIGH) / (ORDINARY_SWING if settled else 1)
        )
        # A run that leaves a plateau climbs as far, but not in one step.
        sudden = values[place, rows] >= limit / 2 * earlier[-2:].max(axis=0)
        factors[place, rows] = np.where((jumps >= limit * np.maximum(swing, 1)) & sudden, jumps, 0)
    return factors


def spike_evidence(facts: RunFacts, steps: Trace, factors: np.ndarray) -> Evidence | None:
    """The first great spike among `factors`: its aftershocks may be larger."""
    if not factors.any():
        return None
    worst, great = factors.max(axis=1), facts.limits.old_spike_factor
    place = int(np.flatnonzero(worst >= min(worst.max() / 2, great))[0])
    step, spiked = int(steps.steps[place]), steps.steps[worst > 0]
    others = quote(str(other) for other in spiked if other != step)
    evidence = Evidence(
        facts.names(factors[place] > 0, factors[place]),
        {"factor": worst[place], "spikes": len(spiked)},
        {"others": f" It also jumped at steps {others}." if others else "", "outcome": ""},
        step,
    )
    # A jump this far out is bad data or a bug, even if the run got over it.
    limit = great if facts.learned else facts.limits.spike_factor
    # The norm of a likelihood's gradient grows as the fit sharpens.
    level = max(early_global_norm(facts), np.median(steps.global_norms[:place]))
    forgivable = steps.global_norms[place] < limit * level
    long_over = steps.steps[-1] - spiked[-1] >= NEIGHBOURS
    if forgivable and long_over and facts.loss and not facts.loss.set_back(step):
        return excused(evidence, "The run has recovered.")
    return evidence


def excused(evidence: Evidence, reason: str) -> Evidence:
    """`evidence`, of a spike that did no harm for `reason`."""
    return dataclasses.replace(
        evidence, words={**evidence.words, "outcome": f" {reason}"}, harmless=True
    )


def updates_around(steps: Trace, step: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The norms of the updates to `rows` just before `step`, and from it on."""
    steps = with_updates(steps)
    sizes = steps.channel("update")[:, rows].astype(float)
    return sizes[steps.steps < step][-CLOSEST:], sizes[steps.steps >= step]
