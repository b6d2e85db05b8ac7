"""Updates that leapt in one step while the gradient did not, and did harm.

Only the optimizer can do that, as a rule through its schedule. Fires when the norm of the whole
update jumps by 6 times (`spike_factor`), and then the loss rises or the gradient or the weights are
thrown about, or the weights swell fivefold. A restart of a schedule jumps to a size that the run
has had before, and is let pass.
"""

import numpy as np

from jaxgrad.diagnose.facts import MARGIN, PRESENT_STEPS, RunFacts
from jaxgrad.diagnose.rule import Evidence, Rule
from jaxgrad.diagnose.spikes import FEWEST_STEPS
from jaxgrad.diagnose.updates import with_updates
from jaxgrad.optim.signals.jump import jump_score


def check(facts: RunFacts) -> Evidence | None:
    jump = _largest_jump(facts)
    if jump is None or not jump[0] >= facts.limits.spike_factor:
        return None
    _, factor, step = jump
    steps, loss, updates = facts.steps, facts.loss, facts.updates
    before = steps.global_norms[steps.steps <= step]
    after = steps.global_norms[steps.steps > step][:FEWEST_STEPS]
    if loss:
        harmed = loss.set_back(step)
    else:
        harmed = after.max(initial=0) > facts.limits.spike_factor * before[-PRESENT_STEPS:].max(
            initial=0
        )
        harmed |= updates is not None and updates.typical_peak >= facts.limits.large_update
    if not (harmed or facts.dying or _has_swollen_since(facts, step)):
        return None
    layers = facts.names(updates.driven, updates.peaks) if updates else ()
    return Evidence(layers, {"factor": factor, "rate_factor": 1 / factor}, step=step)


def _has_swollen_since(facts: RunFacts, step: int) -> bool:
    """The weights show the harm where the loss does not, as a policy's surrogate may not."""
    before = facts.steps.channel("parameter")[facts.steps.steps <= step]
    if not len(before) or not facts.inflated or facts.learned:
        return False
    return bool(np.median((facts.params_now / before[-1])[facts.model.matrices]) > MARGIN / 2)


def _largest_jump(facts: RunFacts) -> tuple[float, float, int] | None:
    """Its score, its factor and its step. A run file's signal may be older than its steps."""
    signals, steps, jumps = facts.snapshot.signals, with_updates(facts.steps), []
    if "jump.score" in signals:
        jumps.append(
            (float(signals["jump.score"]), float(signals["jump.factor"]), int(signals["jump.step"]))
        )
    updates = np.linalg.norm(steps.channel("update")[:, facts.model.trained].astype(float), axis=1)
    if len(steps) > 1:
        norms, peaks = steps.global_norms.astype(float), np.maximum.accumulate(updates)
        scores = jump_score(updates[1:], updates[:-1], peaks[:-1], norms[1:], norms[:-1])
        neighbours = (steps.steps[:-1] >= facts.recent.steps[:1].max(initial=0)) & (
            updates[:-1] > 0
        )
        scores = np.where(neighbours, np.nan_to_num(scores), 0)
        place = int(scores.argmax())
        jumps.append(
            (scores[place], updates[place + 1] / updates[place], int(steps.steps[place + 1]))
        )
    return max(jumps, default=None)


RULE = Rule(
    id="rate-jump",
    kind="update_too_large",
    check=check,
    message="The updates grew {factor:.3g}-fold at step {step}, and the gradient had not.",
    remedy="Check the schedule at this step. Restart from before it, and from there on multiply "
    "the learning rate by {rate_factor:.2g} or less.",
)
