"""Tells of each new warning once, at a cost that a fast run does not notice."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from jaxgrad.diagnose.thresholds import Thresholds
from jaxgrad.diagnose.verdict import judged_fields
from jaxgrad.records.archive import Member
from jaxgrad.records.snapshot import Snapshot
from jaxgrad.records.values import Named
from jaxgrad.records.verdicts import Finding

LOGGER = logging.getLogger("jaxgrad")

# Routine looks and looks at a jump each get this share of the run's time, and this much in a burst.
_SHARE_OF_TIME, _BURST_SECONDS = 0.0025, 0.1
_SUSPICIOUS_JUMP = 3.0  # times the median global norm


def log_finding(finding: Finding) -> None:
    """Logs `finding` to the logger "jaxgrad", at the level that its severity names."""
    level = logging.CRITICAL if finding.severity == "critical" else logging.WARNING
    LOGGER.log(level, "jaxgrad: %s", describe_finding(finding))


def describe_finding(finding: Finding) -> str:
    """`finding` on one line."""
    at = "" if finding.step is None else f" at step {finding.step}"
    return f"{finding.severity} [{finding.rule}]{at}: {finding.message} {finding.remedy}"


def member_label(member: Member) -> str:
    """`member` as it is passed to `index=`."""
    return str(member[0] if len(member) == 1 else member)


class TimeBudget:
    """Allows `seconds` of work and a `share` of the time that passes, of which it saves `most`."""

    def __init__(self, share: float, seconds: float, most: float) -> None:
        self._share, self._most = share, most
        self._left, self._counted_at = seconds, time.perf_counter()

    def allows(self) -> bool:
        now = time.perf_counter()
        earned = min(self._left + self._share * (now - self._counted_at), self._most)
        self._left, self._counted_at = max(self._left, earned), now
        return self._left >= 0

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self._left -= time.perf_counter() - began


class NewWarnings:
    """Picks the warnings of one run that have not been told yet."""

    def __init__(self, member: Member, sweep: tuple[int, ...]) -> None:
        self._member, self._sweep = member, sweep
        self._told: dict[tuple[object, ...], int] = {}  # the step at which each was seen

    def among(self, findings: Iterable[Finding], step: int) -> list[Finding]:
        """Those of the `findings` at `step` that are new. From now on they count as told."""
        new = []
        for finding in findings:
            # Each spike is an event of its own. Anything else is news again only if it gets worse.
            fault = finding.rule, finding.step if finding.kind == "spike" else None
            known = any((*fault, level) in self._told for level in (finding.severity, "critical"))
            if finding.severity != "info" and not known:
                self._told[*fault, finding.severity] = step
                new.append(self._of_member(finding))
        return new

    def roll_back(self, step: int) -> None:
        """Forgets what was seen from `step` on, so that a fault is told again if it recurs."""
        self._told = {key: seen for key, seen in self._told.items() if seen < step}

    def _of_member(self, finding: Finding) -> Finding:
        if not self._member:
            return finding
        message = f"Member {member_label(self._member)}: {finding.message}"
        place = int(np.ravel_multi_index(self._member, self._sweep))
        evidence = Named.of({**finding.evidence, "member": place})
        return dataclasses.replace(finding, message=message, evidence=evidence)


class Alerts:
    """Decides which moments of one run are worth diagnosing, and tells `on_finding`."""

    def __init__(
        self,
        on_finding: Callable[[Finding], object],
        limits: Thresholds,
        ignore: frozenset[str],
        member: Member,
        sweep: tuple[int, ...],
    ) -> None:
        self._on_finding, self._limits, self._ignore = on_finding, limits, ignore
        self.warnings = NewWarnings(member, sweep)
        members = math.prod(sweep)  # They share the time.
        share, seconds = _SHARE_OF_TIME / members, _BURST_SECONDS / members
        self._routine = TimeBudget(share, seconds, most=0)
        self._on_jumps = TimeBudget(share, seconds, most=seconds)  # Jumps come in bursts.
        self._seen_step = self._diagnosed_step = self._nonfinite = 0
        self._latest: Snapshot | None = None  # if it was not diagnosed
        self._sharpest: Snapshot | None = None  # of the jumps that had to wait
        self._sharpest_jump = _SUSPICIOUS_JUMP

    def notice(self, snapshot: Snapshot, longest_wait: float) -> None:
        """Diagnoses `snapshot` if there is time, if none was for `longest_wait` steps, or if the
        non-finite steps have begun or doubled."""
        jump, nonfinite = self._jump(snapshot), snapshot.all_nonfinite_steps
        has_doubled = nonfinite.bit_length() > self._nonfinite.bit_length()
        self._seen_step, self._nonfinite, self._latest = snapshot.step, nonfinite, snapshot
        if jump >= self._sharpest_jump:
            self._sharpest, self._sharpest_jump = snapshot, jump
        if self._sharpest is not None and self._on_jumps.allows():
            with self._on_jumps.spending():
                self._diagnose(self._sharpest)
        is_overdue = not 0 <= snapshot.step - self._diagnosed_step < longest_wait
        if self._routine.allows() or is_overdue or has_doubled:
            with self._routine.spending():
                self._diagnose(self._latest)

    def catch_up(self) -> None:
        """Diagnoses what had to wait."""
        self._diagnose(self._sharpest)
        self._diagnose(self._latest)

    def _jump(self, snapshot: Snapshot) -> float:
        """The largest new global norm over the median one; inf if one is not finite."""
        ring = snapshot.recent
        highest = ring.global_norms[ring.steps >= self._seen_step].max(initial=0)
        if not highest:
            return 0.0
        median = np.partition(ring.global_norms, len(ring) // 2)[len(ring) // 2]
        return float(highest) / float(median) if np.isfinite(highest) and median > 0 else np.inf

    def _diagnose(self, snapshot: Snapshot | None) -> None:
        if snapshot is None:
            return
        if snapshot is self._sharpest:
            self._sharpest, self._sharpest_jump = None, _SUSPICIOUS_JUMP
        if snapshot is self._latest:
            self._latest, self._diagnosed_step = None, snapshot.step
        findings = judged_fields(snapshot, self._limits, self._ignore)["findings"]
        for finding in self.warnings.among(findings, snapshot.step - 1):
            try:
                self._on_finding(finding)
            except Exception:
                LOGGER.exception("jaxgrad: `on_finding` failed on %s", describe_finding(finding))
