"""Updates that are too large or too small for the parameters they are added to."""

import numpy as np

from jaxgrad.diagnose.evidence import Evidence
from jaxgrad.records.verdicts import Finding


def update_too_large(evidence: Evidence) -> Finding | None:
    """Judged by the peak over the run: too high a rate inflates the weights and hides itself."""
    if not len(evidence.applied):
        return None
    limits, (ratios, steps) = evidence.limits, evidence.peak_ratios
    judged = evidence.weights & (evidence.ratio_discount > 0)
    if not judged.any():
        return None
    peaks = ratios * evidence.ratio_discount
    typical = np.median(peaks[judged])
    overshot = evidence.progress is not None and (
        evidence.losses.max() - evidence.losses[0]
        > (limits.loss_overshoot - 1) * abs(evidence.losses[0])
    )
    suffers = overshot or (evidence.stalled and evidence.age >= limits.settling_steps)
    # One layer with a rate of its own counts only when it is far out and the loss shows it.
    worst = peaks[judged].max()
    if not (
        (
            typical >= limits.huge_update
            and (evidence.age >= limits.settling_steps or evidence.blew_up)
        )
        or (suffers and (typical >= limits.large_update or worst >= 3 * limits.huge_update))
    ):
        return None
    rows = judged & (peaks >= min(limits.large_update, worst))
    return Finding(
        kind="update_too_large",
        severity="critical" if evidence.dying else "info" if evidence.converged else "warning",
        layers=evidence.names(rows, peaks),
        step=_first_large_step(evidence, rows, steps),
        message=f"Single updates moved {rows.sum()} of {judged.sum()} weights by about "
        f"{np.median(ratios[rows]):.2g} times their own norm; 0.001 to 0.01 is usual."
        f"{evidence.loss_note}",
        remedy="Lower the learning rate about tenfold, or add warm-up, and restart from before "
        "this step.",
    )


def update_too_small(evidence: Evidence) -> Finding | None:
    """Weights that have never moved much, in a run that is not learning."""
    limits = evidence.limits
    peak = typical_peak_ratio(evidence)
    if peak is None or evidence.age < limits.settling_steps or warming_up(evidence):
        return None
    # Watching that began in the middle of a run has not seen the loss fall.
    stalled = evidence.stalled and evidence.snapshot.start == 0
    learning = evidence.progress is not None and not evidence.stalled
    if learning or peak >= (limits.small_update if stalled else limits.tiny_update):
        return None
    ratios = evidence.peak_ratios[0]
    return Finding(
        kind="update_too_small",
        severity="warning",
        layers=evidence.names(evidence.weights & (ratios < limits.small_update), -ratios),
        step=int(evidence.applied.steps[-1]),
        message=f"In {evidence.age} steps, no update moved a typical weight by more than {peak:.1e} "
        f"of its norm; 0.001 to 0.01 is usual.{evidence.loss_note}",
        remedy="Raise the learning rate. If it looks right, check the schedule, the clip threshold "
        "and Adam's `eps`.",
    )


def typical_peak_ratio(evidence: Evidence) -> float | None:
    """The upper quartile of the peak update ratios of the weights that have a gradient."""
    if not len(evidence.applied):
        return None
    judged = evidence.weights & evidence.applied.channel("gradient").any(axis=0)
    judged &= evidence.applied.channel("parameter").any(axis=0)
    return float(np.quantile(evidence.peak_ratios[0][judged], 0.75)) if judged.any() else None


def warming_up(evidence: Evidence) -> bool:
    """Whether updates are still growing, as under a warm-up schedule."""
    steps = evidence.applied.steps - evidence.snapshot.start
    sizes = evidence.update_ratios[:, evidence.weights].mean(axis=1)
    before, now = sizes[(steps >= steps[-1] / 8) & (steps <= steps[-1] / 2)], sizes[-8:]
    return bool(len(before) and np.median(now) > 1.3 * np.median(before))


def _first_large_step(evidence: Evidence, rows: np.ndarray, peak_steps: np.ndarray) -> int:
    ratios = (evidence.update_ratios * evidence.ratio_discount)[:, rows].max(axis=1)
    large = evidence.applied.steps[ratios >= evidence.limits.large_update]
    return int(min([*large[:1], peak_steps[rows].min()]))
