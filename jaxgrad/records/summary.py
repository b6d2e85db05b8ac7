"""The fields of a report, filled in from a snapshot."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxgrad.optim.observation import CHANNELS, STAGES
from jaxgrad.records.rows import (
    ActivationRecord,
    LayerRecord,
    NonFiniteStage,
    StatsRecord,
    StepRecord,
    activation_records,
    stats_records,
    step_records,
)
from jaxgrad.records.snapshot import Incident, Leaves, Snapshot, Stats
from jaxgrad.records.values import Named, Record, places_of
from jaxgrad.records.verdicts import Advice, Finding, Flow, Health


class NonFinite(Record):
    """A non-finite step, and the evidence from before it."""

    step: int
    stage: NonFiniteStage
    layers: tuple[str, ...]  # those that were non-finite at that stage
    history: tuple[StepRecord, ...]  # the steps that led up to it, and itself
    stats_step: int | None  # when `stats_before` was taken
    stats_before: Named[StatsRecord] | None
    activations: Named[ActivationRecord] | None  # the probes of that very step


class ReportRecord(Record):
    """The data of a `Report`."""

    step: int
    loss: float | None
    health: Health
    findings: tuple[Finding, ...]
    problematic_layers: tuple[str, ...]
    advice: Advice
    notes: tuple[str, ...]
    global_norm: float | None
    norm_ratio: float | None
    gradient_variance: float | None
    nonfinite_steps: int
    first_nonfinite: NonFinite | None
    latest_nonfinite: NonFinite | None  # the start of a later streak that is still going on
    flow: Flow | None
    forward_flow: Flow | None
    stats_step: int | None
    layers: Named[LayerRecord]
    activations: Named[ActivationRecord] | None
    history: tuple[StepRecord, ...]


def measured_fields(snapshot: Snapshot) -> dict[str, Any]:
    """The fields of a report that take no judgement and no threshold."""
    history = tuple(step_records(snapshot.recent, places_of(snapshot.leaves.names)))
    norms = [record.global_norm for record in history[-2:]]
    stats, incident, later = snapshot.stats, snapshot.incident, snapshot.latest_incident
    return {
        "step": snapshot.step,
        "loss": history[-1].loss if history else None,
        "notes": snapshot.notes,
        "global_norm": norms[-1] if norms else None,
        "norm_ratio": norms[1] / norms[0] if len(norms) == 2 and norms[0] else None,
        "gradient_variance": stats and _variance(stats, ~np.array(snapshot.leaves.frozen, bool)),
        "nonfinite_steps": snapshot.all_nonfinite_steps,
        "first_nonfinite": incident and _nonfinite(incident, snapshot.leaves),
        "latest_nonfinite": later and _nonfinite(later, snapshot.leaves),
        "stats_step": stats and stats.step,
        "activations": snapshot.activations and activation_records(snapshot.activations),
        "history": history,
    }


def incident_layers(incident: Incident, leaves: Leaves) -> tuple[str, ...]:
    """The layers that were non-finite at the incident's stage. A loss has those of its gradient."""
    stage = STAGES[incident.lead_up.stages[-1]]
    norms = incident.lead_up.channel(stage if stage in CHANNELS else "gradient")[-1]
    bad = ~np.isfinite(norms) & ~np.array(leaves.frozen)
    return tuple(leaves.names[row] for row in np.flatnonzero(bad))


def pooled_moments(sizes: Sequence[int] | np.ndarray, means: Any, stds: Any) -> tuple[float, float]:
    """The mean and variance of the entries of several rows together."""
    weights = np.asarray(sizes) / max(np.sum(sizes), 1)
    means, stds = np.asarray(means, float), np.asarray(stds, float)
    with np.errstate(all="ignore"):
        mean = float(weights @ means)
        return mean, float(weights @ (np.square(stds) + np.square(means - mean)))


def _variance(stats: Stats, rows: np.ndarray) -> float:
    return pooled_moments(stats["size"][rows], stats["mean"][rows], stats["std"][rows])[1]


def _nonfinite(incident: Incident, leaves: Leaves) -> NonFinite:
    before = incident.stats_before
    return NonFinite(
        step=incident.step,
        stage=STAGES[incident.lead_up.stages[-1]],
        layers=incident_layers(incident, leaves),
        history=tuple(step_records(incident.lead_up, places_of(leaves.names))),
        stats_step=None if before is None else before.step,
        stats_before=None if before is None else stats_records(leaves.names, before),
        activations=None if incident.probes is None else activation_records(incident.probes),
    )
