"""A bias that starts so large that the activation after it is flat.

A sigmoid passes a twentieth of the gradient at 3, and next to none at 12. Fires when a bias started
with an RMS above 3 (`large_gain`), 90% of the sampled gradients have asked for less, it is still
there, and the updates have stayed small (`small_update`). Batches must change the loss by far more
than the weights could; where there are none, or no loss, it takes twice that size.
"""

from jaxgrad.diagnose.facts import NEARLY_ALL, RunFacts
from jaxgrad.diagnose.rule import Evidence, Rule


def check(facts: RunFacts) -> Evidence | None:
    updates, limits = facts.updates, facts.limits
    if updates is None or not facts.settled or updates.typical_peak >= limits.small_update:
        return None
    # A rare class's prior also makes a large bias, but leaves the weights their effect.
    if facts.loss is not None and facts.loss.is_noisy and not facts.has_no_grip:
        return None
    sizes = facts.rms(facts.params_at_start)
    rows = facts.model.biases & (sizes > limits.large_gain * (1 if facts.has_no_grip else 2))
    rows &= (facts.shrinking_shares > NEARLY_ALL) & (facts.weight_growth > NEARLY_ALL)
    if not rows.any():
        return None
    values = {"rms": sizes[rows].max(), "update_ratio": updates.typical_peak}
    return Evidence(facts.names(rows, sizes), values, step=facts.snapshot.start)


RULE = Rule(
    id="saturating-bias",
    kind="saturated",
    check=check,
    message="{layers} started with an RMS of {rms:.2g}, and nearly every gradient has asked for "
    "less. So little gradient arrives that no update moved a typical weight by over "
    "{update_ratio:.1e} of its norm.",
    remedy="Start this bias near zero, where a sigmoid, tanh or softmax after it has a slope. If "
    "none follows it, raise the learning rate.",
)
