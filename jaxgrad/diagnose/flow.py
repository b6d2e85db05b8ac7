"""How much of a signal survives the depth of the model."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from jaxgrad.diagnose.depth import Stage, chains
from jaxgrad.diagnose.evidence import Evidence
from jaxgrad.records.snapshot import Activations
from jaxgrad.records.verdicts import Flow

Direction = Literal["backward", "forward"]


def strongest_rows(chain: Sequence[Stage], rms: np.ndarray, usable: np.ndarray) -> dict[str, int]:
    """For each stage with a `usable` row, the one with the largest `rms`."""
    sizes = np.where(usable, rms, -1).tolist()
    leaders = ((stage.name, max(stage.rows, key=sizes.__getitem__)) for stage in chain)
    return {name: row for name, row in leaders if sizes[row] >= 0}


def gradient_flow(evidence: Evidence) -> Flow | None:
    """The flow of the latest finite gradients through the longest chain of weights."""
    if not len(evidence.run):
        return None
    rms = evidence.rms(evidence.run.channel("gradient")[-1].astype(float))
    stages = [strongest_rows(chain, rms, evidence.weights) for chain in evidence.chains]
    longest = max(stages, key=len, default={})
    return _flow("backward", longest, rms, evidence.snapshot.leaves.names, evidence)


def activation_flow(evidence: Evidence, direction: Direction) -> Flow | None:
    """The flow of activations, or of the gradients of probes."""
    activations = evidence.snapshot.activations
    stats = activations and (
        activations.forward if direction == "forward" else activations.backward
    )
    if activations is None or stats is None:
        return None
    rms = stats["rms"].astype(float)
    stages = strongest_rows(_chain(activations), rms, np.isfinite(rms) & (stats["size"] > 0))
    return _flow(direction, stages, rms, activations.names, evidence)


def _chain(activations: Activations) -> list[Stage]:
    if activations.backward is not None:
        return [Stage(name, [row]) for row, name in enumerate(activations.names)]
    return next(iter(chains(activations.names)), [])


def _flow(
    direction: Direction,
    stages: dict[str, int],
    rms: np.ndarray,
    names: Sequence[str],
    evidence: Evidence,
) -> Flow | None:
    if len(stages) < 2:
        return None
    rows = list(stages.values())
    travelled = rows if direction == "forward" else rows[::-1]
    signal, limit = rms[travelled], evidence.limits.bottleneck_drop
    efficiency = signal[-1] / signal.max() if signal.any() else 0.0
    drops = np.nan_to_num(signal[:-1] / signal[1:], nan=1, posinf=np.inf)
    # A signal that seeps away has no single great drop, so the steepest one is named.
    narrow = drops >= (min(limit, drops.max()) if 0 < efficiency < limit**-2 else limit)
    return Flow(
        direction=direction,
        magnitude=float(np.exp(np.log(signal).mean())),
        efficiency=float(efficiency),
        bottlenecks=tuple(names[travelled[place + 1]] for place in np.flatnonzero(narrow)),
        stages=tuple(stages),
        profile=tuple(rms[rows].tolist()),
    )
