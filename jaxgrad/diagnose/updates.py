"""The size of the updates against the parameters, over the whole run."""

import dataclasses
from functools import cached_property

import numpy as np

from jaxgrad.diagnose.structure import Structure
from jaxgrad.optim.observation import StepFlag
from jaxgrad.optim.signals.peaks import floored_ratio
from jaxgrad.records.snapshot import Snapshot, Trace

USUAL_RATIO = 0.01  # Healthy runs from scratch peak near this.
_GROWTH_IN_WARM_UP = 1.3  # A linear warm-up doubles the rate between the two stretches compared.
_STEADY = 0.1  # on a log scale
_OPENING = 1 / 8  # of a run
_HIGH_GAIN = 0.6
_HIGH_GAIN_IN_NOISE = 0.2  # The usual momentum would raise this to 0.6.
_MEMORYLESS = -0.7  # Under momentum, an update's cosine to a noisy gradient is above -0.5.
_LATEST = 8  # steps
UPPER_QUARTILE = 0.75


@dataclasses.dataclass(frozen=True, eq=False)
class Updates:
    """The kept steps that moved the parameters, with their update ratios."""

    steps: Trace
    ratios: np.ndarray  # [steps, rows], by `floored_ratio`
    peaks: np.ndarray  # each row's largest over the whole run
    peak_steps: np.ndarray
    driven: np.ndarray  # the weights that have had a gradient
    start: int
    gain: float  # the step gain: <g, previous u> over <g, u>, of late. NaN if not measured.
    follows_gradient: bool  # closely, as an optimizer without momentum does
    inferred: bool  # from the change in the parameters' norms, so a lower bound

    @cached_property
    def typical_peak(self) -> float:
        """The upper quartile of the weights' peaks."""
        return float(np.quantile(self.peaks[self.driven], UPPER_QUARTILE))

    @cached_property
    def typical(self) -> np.ndarray:
        """The weights' mean ratio at each step."""
        return self.ratios[:, self.driven].mean(axis=1)

    @cached_property
    def now(self) -> np.ndarray:
        """Each row's median ratio over the latest steps."""
        return np.median(self.ratios[-_LATEST:], axis=0)

    @cached_property
    def midway(self) -> np.ndarray:
        """Each row's ratio halfway through the run, before a schedule may have wound it down."""
        return self.ratios[halfway(self.steps)]

    @cached_property
    def rates(self) -> np.ndarray:
        """The length of the weights' update over that of their gradient, at each step."""
        update, gradient = (
            np.linalg.norm(self.steps.channel(name)[:, self.driven].astype(float), axis=1)
            for name in ("update", "gradient")
        )
        return update / gradient

    @property
    def creeping(self) -> bool:
        """Whether a step leaves the slope nearly as it was."""
        return self.gain > _HIGH_GAIN

    @property
    def has_room(self) -> bool:
        """Whether steps could be far longer. Without momentum, batch noise hides most of that."""
        return self.creeping or (self.follows_gradient and self.gain > _HIGH_GAIN_IN_NOISE)

    @property
    def room(self) -> float:
        """How many times longer a step could be: to a parabola's bottom, but no unusual size."""
        usual = USUAL_RATIO / self.typical_peak
        # Parameters that start at zero have no size to go by.
        return float(min(np.divide(1, abs(1 - self.gain)), usual if usual > 1 else 1 / USUAL_RATIO))

    @cached_property
    def warming_up(self) -> bool:
        """Whether the updates are still growing."""
        ages = self.steps.steps - self.start
        before = self.typical[(ages >= _OPENING * ages[-1]) & (ages <= ages[-1] / 2)]
        now = np.median(self.typical[-_LATEST:])
        # Adam's steps also grow as its gradients line up, but never beyond its first.
        earlier = max(np.median(before), self.typical[0]) if len(before) else np.inf
        # Under plain descent they grow with the gradient, at a rate that stays the same.
        is_steady = np.ptp(np.log(self.rates[ages >= _OPENING * ages[-1]])) < _STEADY
        return bool(now > _GROWTH_IN_WARM_UP * earlier and not is_steady)


def only(steps: Trace, wanted: np.ndarray) -> Trace:
    """The `wanted` steps. As a rule that is all of them, which spares a copy."""
    return steps if wanted.all() else steps[wanted]


def halfway(steps: Trace) -> int:
    """The place of the last kept step before the middle of the run."""
    return int(np.searchsorted(steps.steps, steps.steps[[0, -1]].mean())) - 1


def with_updates(steps: Trace) -> Trace:
    """The steps on which the optimizer made an update."""
    return only(steps, steps.has(StepFlag.UPDATES) & ~steps.has(StepFlag.ACCUMULATING))


def measure_updates(snapshot: Snapshot, steps: Trace, model: Structure) -> Updates | None:
    """The updates of `steps`, or `None` if nothing shows them."""
    steps = only(steps, steps.has(StepFlag.PARAMS))
    inferred = not steps.has(StepFlag.UPDATES).any()
    if inferred:
        # A chain link sees no update, but one was at least as large as the change in the norm.
        followed = np.flatnonzero(np.diff(steps.steps) == 1)
        sizes, steps = (
            np.abs(np.diff(steps.channel("parameter"), axis=0))[followed],
            steps[followed],
        )
    else:
        steps = with_updates(steps)
        sizes = steps.channel("update")
    driven = model.weights & steps.channel("gradient").any(axis=0)
    if not driven.any():
        return None
    ratios = floored_ratio(sizes, steps.channel("parameter"), snapshot.leaves.sizes)
    peaks, peak_steps, signals = (
        ratios.max(axis=0),
        steps.steps[ratios.argmax(axis=0)],
        snapshot.signals,
    )
    if "peaks.update_ratio" in signals:
        earlier = signals["peaks.update_ratio"] > peaks
        peak_steps = np.where(earlier, signals["peaks.update_ratio_step"], peak_steps)
        peaks = np.maximum(peaks, signals["peaks.update_ratio"])
    gain = np.nan
    if "descent.slope" in signals:
        sums = (
            signals[f"descent.{k}"][model.trained].sum(dtype=float) for k in ("next_slope", "slope")
        )
        gain = float(np.divide(*sums))
    cosines = signals.get("direction.gradient_cosine", np.zeros(len(driven)))
    follows = bool(np.median(cosines[driven]) < _MEMORYLESS)
    return Updates(
        steps, ratios, peaks, peak_steps, driven, snapshot.start, gain, follows, inferred
    )
