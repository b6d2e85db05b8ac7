"""The one place that decides how severe a finding is, what comes first, and what explains what."""

import math
from typing import NamedTuple

from jaxgrad.diagnose.facts import MARGIN, PRESENT_STEPS, RunFacts
from jaxgrad.diagnose.rule import Evidence, Rule
from jaxgrad.diagnose.rules import EVENTS, FROM_THE_START, OUTCOMES
from jaxgrad.records.verdicts import Kind, Severity

# What a finding makes it needless to say. A name is a kind, or the ID of one rule.
_AFTERMATH = {"spike", "vanishing", "update_too_small", "epsilon", "symmetry", "collapse"}
_MISWIRING = _AFTERMATH | {"update_too_large", "growing-gradients", "dead_units", "no_gradient"}
_TOO_WEAK = {"update_too_small", "epsilon", "update_lost"}
_EXPLAINS = {
    "uphill-updates": _MISWIRING,
    "raw-gradient-updates": _MISWIRING,
    "unbounded-loss": _MISWIRING | {"weight_decay"},
    "unapplied-updates": {"weight_decay"},
    "weight_decay": _MISWIRING,
    "underflow": _TOO_WEAK | {"dead_units", "no_gradient", "vanishing"},
    "exploding": _AFTERMATH,
    "update_too_large": _AFTERMATH,
    "dead_units": _TOO_WEAK | {"no_gradient", "vanishing"},
    "silenced-branch": {"dead_units", "vanishing"},
    "zero-weights": {"dead_units"},
    "vanishing": _TOO_WEAK | {"dead_units"},
    "update_lost": _TOO_WEAK,
    "saturating-bias": _TOO_WEAK,
    "epsilon": {"update_too_small"},
    "nonfinite": {"ended-schedule"},
}
# Faults that can run away into a NaN. Beside any other, a NaN has a cause of its own.
_RUNAWAYS = {
    "exploding",
    "uphill-updates",
    "raw-gradient-updates",
    "overshooting-updates",
    "unbounded-loss",
}

_DATED = ("update_too_large", "regressed")  # These have an onset, whichever rule finds them.


class Observed(NamedTuple):
    """A rule that fired."""

    rule: Rule
    evidence: Evidence
    kind: Kind
    step: int | None

    @property
    def names(self) -> set[str]:
        return {self.kind, self.rule.id}

    @property
    def is_event(self) -> bool:
        """Whether `step` is when it happened, and not just when it was seen."""
        return self.step is not None and (self.rule in EVENTS or self.kind in _DATED)


def rank(facts: RunFacts, fired: list[Observed]) -> list[tuple[Observed, Severity]]:
    """Causes first, without the symptoms that they explain. `fired` is in the order of `RULES`."""
    measured = [f for f in fired if not (f.rule.inferred or f.evidence.harmless)]
    is_built_in = any(f.step == facts.snapshot.start for f in measured)
    kinds = {f.kind for f in measured}
    fired = [f for f in fired if not (f.rule.inferred and (is_built_in or f.kind in kinds))]
    ordered = sorted(fired, key=_place)
    ran_away = any(_can_end_in_nan(facts, found) for found in fired) or facts.blew_up
    # Among NaNs the fatal one comes first, and before all else unless something built up to it.
    nans = [found for found in ordered if found.kind == "nonfinite"]
    if any(found.evidence.fatal for found in nans):
        ordered.sort(key=lambda f: f.kind == "nonfinite" and not f.evidence.fatal)
        if not ran_away:
            ordered.sort(key=lambda f: not (f.kind == "nonfinite" and f.evidence.fatal))
    kept: list[Observed] = []
    for found in sorted(ordered, key=lambda found: found.evidence.harmless):
        if not any(_explains(earlier, found) for earlier in kept):
            kept.append(found)
    return [(found, _severity(facts, found, found is kept[0], ran_away)) for found in kept]


def _can_end_in_nan(facts: RunFacts, found: Observed) -> bool:
    if found.kind == "update_too_large" and not found.evidence.harmless:
        is_fresh = facts.steps.steps[-1] - (found.step or 0) < 2 * PRESENT_STEPS
        if is_fresh or facts.inflated or _are_thrown(facts):
            return True
    return bool(found.names & _RUNAWAYS)


def _are_thrown(facts: RunFacts) -> bool:
    growth = facts.weight_growth[facts.model.weights & facts.sized]
    return bool(2 * (growth > MARGIN).sum() > len(growth))


def _place(found: Observed) -> tuple[int, float]:
    if found.rule in EVENTS:
        return 1, math.inf if found.step is None else found.step
    return 0 if found.rule in FROM_THE_START else 2, 0


def _explains(cause: Observed, found: Observed) -> bool:
    if found.rule in OUTCOMES:
        return _accounts_for_the_loss(cause, found)
    # Two kinds of spike, or dead units seen from both sides, may name different layers.
    shared = not {*cause.evidence.layers}.isdisjoint(found.evidence.layers)
    if cause.kind == found.kind and found.kind not in ("nonfinite", "optimizer") and shared:
        return True
    return any(_EXPLAINS.get(name, set()) & found.names for name in cause.names)


def _accounts_for_the_loss(cause: Observed, outcome: Observed) -> bool:
    """Any lasting fault does. A step that was survived does not, unless the loss rose with it."""
    if cause.kind == "spike":
        return (outcome.step or 0) >= (cause.step or 0) - PRESENT_STEPS
    return cause.kind != "nonfinite" or cause.evidence.fatal


def _severity(facts: RunFacts, found: Observed, is_cause: bool, ran_away: bool) -> Severity:
    if found.evidence.harmless:
        return "info"
    wrecked = facts.dying and ran_away and found.kind != "nonfinite"
    if (loss := facts.loss) and found.is_event and found.kind != "nonfinite":
        step = found.step or 0
        # Too high a rate may leave a run nothing to lose.
        in_vain = facts.stalled or loss.fall <= max(loss.noise, loss.opening_noise)
        in_vain = in_vain or loss.gave_back_its_gain()
        ruined = loss.wrecked(step) or (found.kind == "update_too_large" and in_vain)
        wrecked |= facts.snapshot.step - step > PRESENT_STEPS and ruined
    return "critical" if found.evidence.fatal or (is_cause and wrecked) else "warning"
