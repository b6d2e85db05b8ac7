"""Weights that multiply the scale of their input.

Fires when most weights, of the model or of one branch, start with a gain above 3 (`large_gain`):
RMS times the root of the fan-in. Training brings about such gains too, so a weight whose bias is
not exactly zero counts only in a model without normalisation, and only if 90% of the sampled
gradients ask for a smaller output. In a trained model about half of them do, so that takes 20
steps to tell (`settling_steps`), unless the run dies first. A few weights are enough if their RMS
alone is above 3, and one if it is a recurrence with a gain of 6, or a later layer with a gain of
30. The kind is `saturated` if the layers' inputs stay bounded, and `exploding` if not.
"""

import dataclasses

import numpy as np

from jaxgrad.diagnose.facts import LONG_RUN, MARGIN, NEARLY_ALL, RunFacts
from jaxgrad.diagnose.inputs import oversize_evidence
from jaxgrad.diagnose.rule import Evidence, Rule
from jaxgrad.diagnose.structure import NO_ROW
from jaxgrad.diagnose.wording import WEAKEN

MOST = 0.6  # An embedding table has no fan-in, so a minority of large gains is normal.


def check(facts: RunFacts) -> Evidence | None:
    model, gains = facts.model, facts.gains
    if facts.snapshot.start or facts.snapshot.step < 2:
        return None
    # A table has no bias, and a first layer may hold frequencies.
    is_far_out = (gains > MARGIN * facts.limits.large_gain) & (model.bias_of != NO_ROW)
    is_far_out &= ~model.first & (facts.head is not None)
    found = (_in_the_majority(facts), _with_large_entries(facts), _recurrences(facts), is_far_out)
    if (rows := next(filter(np.any, found), None)) is None:
        return None
    values = {"weights": model.layers[rows].sum(), "gain": np.median(gains[rows])}
    # The first layer's input is the data, which says nothing of what the layers hand on.
    fed = rows & ~model.first
    evidence = oversize_evidence(
        facts, facts.names(rows, gains), values, fed if fed.any() else rows
    )
    return dataclasses.replace(evidence, harmless=evidence.harmless and not is_far_out.any())


def _in_the_majority(facts: RunFacts) -> np.ndarray:
    model, rows = facts.model, facts.gains > facts.limits.large_gain
    biases = model.of_bias(facts.params_at_start)
    if model.scales.any():
        rows &= biases == 0
    elif _may_be_trained(facts):
        rows &= ~(biases > 0)
    for part in (model.matrices, *model.branches):
        if model.layers[rows & part].sum() >= max(2, MOST * model.layers[part].sum()):
            return rows & part
    return rows & False


def _with_large_entries(facts: RunFacts) -> np.ndarray:
    matrices = facts.model.matrices
    rows = matrices & (facts.rms(facts.params_at_start) > facts.limits.large_gain)
    stuck = facts.loss is not None and not facts.loss.fell and facts.age >= LONG_RUN
    # One may be a table of frequencies, and a few among many may be trained embeddings.
    return rows & ((stuck or rows.sum() > 1) and 2 * rows.sum() >= MOST * matrices.sum())


def _recurrences(facts: RunFacts) -> np.ndarray:
    """Square weights, which may be applied many times, in a model that is asked for less."""
    model = facts.model
    rows = (model.ends[0] == model.ends[1]) & (facts.gains > 2 * facts.limits.large_gain)
    is_new = facts.settled and facts.from_scratch and facts.head is not None
    is_loud = (facts.shrinking_shares[model.matrices] > NEARLY_ALL).any()
    return rows & (is_new and is_loud and model.is_layered and not facts.learned)


def _may_be_trained(facts: RunFacts) -> bool:
    if not (facts.settled or facts.dying):
        return True
    return facts.head is not None and bool(facts.shrinking_shares[facts.head] < NEARLY_ALL)


RULE = Rule(
    id="oversized-weights",
    kind="exploding",
    check=check,
    message="{weights:.0f} weights started with a gain of about {gain:.2g} per layer, where 1 to "
    "1.4 keeps the scale. {effect}",
    remedy=WEAKEN,
)
