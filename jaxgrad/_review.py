"""Runs the rules along a whole run, to find the trouble that its last report no longer shows."""

import numpy as np

from jaxgrad.diagnose.thresholds import Thresholds
from jaxgrad.diagnose.verdict import judged_fields
from jaxgrad.optim.journal import Mark
from jaxgrad.records.run.archive import Archive
from jaxgrad.records.run.episodes import Episode
from jaxgrad.records.verdicts import Finding

# Windows overlap by half, so each step has a quarter window on both sides in one of them.
_WINDOW = 128
_LOSS_STEPS = 32
_SEVERITIES = ("info", "warning", "critical")


def review(archive: Archive, last: tuple[Finding, ...], limits: Thresholds) -> tuple[Episode, ...]:
    """Every spike, and the first and worst fault of each other kind, in order of step."""
    steps = archive.trace.steps
    # The end of a stretch is a moment too, or a gap would hide the steps before it.
    ends = np.append(np.diff(steps) > _WINDOW // 4, True)[: len(steps)]
    moments = steps[ends | (np.arange(1, len(steps) + 1) % (_WINDOW // 2) == 0)].tolist()
    found: dict[tuple[str, int | None], tuple[Finding, int]] = {}

    def keep(finding: Finding, moment: int) -> None:
        if finding.severity == "info" and finding.kind != "spike":
            return
        key = (finding.kind, finding.step if finding.kind == "spike" else None)
        if key not in found or _rank(finding) > _rank(found[key][0]):
            found[key] = finding, moment

    for moment, is_end in zip(moments, np.isin(moments, steps[ends]), strict=True):
        for finding in judged_fields(archive.snapshot(moment, _WINDOW), limits)["findings"]:
            if finding.kind != "spike" or _is_judged_best(finding, moment, is_end, found):
                keep(finding, moment)
    for finding in last:
        keep(finding, archive.last_step)

    trace = archive.trace
    measured = trace.has(Mark.LOSS) & np.isfinite(trace.losses)
    losses = trace.steps[measured], trace.losses[measured].astype(float)
    episodes = [_episode(finding, moment, last, *losses) for finding, moment in found.values()]
    return tuple(sorted(episodes, key=lambda episode: _onset(episode.finding, episode.seen_at)))


def _is_judged_best(spike: Finding, moment: int, is_end: bool, found: dict) -> bool:
    """Whether enough steps follow `spike` to show its harm, and no earlier window judged it."""
    settled = is_end or moment - _onset(spike, moment) >= _WINDOW // 4
    return settled and (spike.kind, spike.step) not in found


def _rank(finding: Finding) -> int:
    return _SEVERITIES.index(finding.severity)


def _onset(finding: Finding, moment: int) -> int:
    return moment if finding.step is None else finding.step


def _episode(
    finding: Finding, moment: int, last: tuple[Finding, ...], steps: np.ndarray, losses: np.ndarray
) -> Episode:
    place = np.searchsorted(steps, np.int32(_onset(finding, moment)))
    before, end = losses[:place][-_LOSS_STEPS:], losses[place:][-_LOSS_STEPS:]
    outcome = "passed"
    if len(before) and len(end) and finding.severity != "info":
        # Clear of the noise between batches, and a real part of what had been learned.
        noise = np.median(np.abs(np.diff(before))) if len(before) > 1 else 0
        margin = max(3 * noise, 0.1 * abs(losses[0] - np.median(before)), 0.01 * abs(losses[0]))
        outcome = "unhealed" if np.median(end) > np.median(before) + margin else outcome
    for other in last:
        same = other.kind == finding.kind and (other.kind != "spike" or other.step == finding.step)
        outcome = "ongoing" if same and other.severity != "info" else outcome
    return Episode(
        finding=finding,
        seen_at=moment,
        outcome=outcome,
        loss_before=float(np.median(before)) if len(before) else None,
        loss_at_end=float(np.median(end)) if len(end) else None,
    )
