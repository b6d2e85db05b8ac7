"""The measurements that several rules share, each computed once from a snapshot."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cached_property, wraps
from typing import Any

import numpy as np

from jaxgrad.diagnose.loss import CLEAR_OF_NOISE, LossCurve, loss_curve
from jaxgrad.diagnose.structure import Structure, structure_of
from jaxgrad.diagnose.thresholds import Thresholds
from jaxgrad.diagnose.updates import UPPER_QUARTILE, Updates, measure_updates, only
from jaxgrad.optim.observation import StepFlag
from jaxgrad.records.snapshot import Snapshot, Trace

Metrics = Mapping[str, Mapping[int, float]]

PRESENT_STEPS = 16  # "Now" is the median of these.
LONG_RUN = 100  # steps: in fewer, a state may be one that the run is passing through
PATIENCE = 150  # steps: in fewer, a level loss may be a plateau that the run will leave
# PyTorch and Equinox draw a bias too, beside weights of this gain.
_UNIFORM_GAIN, _GAIN_TOLERANCE = 3**-0.5, 0.1
_ROUNDING = 2**-7  # of a norm in bfloat16
FEWEST_SAMPLES = 8  # before a sampled signal is trusted
LEANING, PULLING, ALIGNED = 0.3, 0.5, 0.9  # cosines, from the weakest that counts
MOST_STEPS, NEARLY_ALL = 0.8, 0.9
MARGIN = 10  # by which a limit moves where there is more, or less, to go on
GROWN = 1.2  # times its first norm: a weight that has changed less has stayed as it was
_SHORT_WAY = 0.3  # of a weight's norm
_NEAR_ZERO_RMS = 0.005


@dataclasses.dataclass(frozen=True)
class RunFacts:
    """A snapshot as the rules see it. Per-row arrays are float64 or masks."""

    snapshot: Snapshot
    limits: Thresholds
    metrics: Metrics = dataclasses.field(default_factory=dict)
    remembered: dict[Callable[..., Any], Any] = dataclasses.field(default_factory=dict, init=False)

    @cached_property
    def model(self) -> Structure:
        return structure_of(self.snapshot.leaves)

    @cached_property
    def recent(self) -> Trace:
        """The latest finite steps. In a run that has died, those that led up to its death."""
        steps, incident = self.snapshot.window, self.snapshot.latest_incident
        incident = incident or self.snapshot.incident
        steps = Trace.join([incident.lead_up, steps]) if incident and self.dying else steps
        return only(steps, steps.stages == 0)

    @cached_property
    def steps(self) -> Trace:
        """Finite steps from the start on: sparse at first, then `recent`."""
        early = self.snapshot.landmarks
        early = early[early.stages == 0]
        steps = Trace.join([early, self.recent]) if len(self.recent) else early
        if not any(skips.outliers and skips.position == "inside" for skips in self.snapshot.skips):
            return steps
        # An outlier that was skipped says nothing about the model.
        skipped = ~steps.channel("update").any(axis=1) & ~steps.has(StepFlag.ACCUMULATING)
        return steps if skipped.all() else steps[~skipped]

    @cached_property
    def has_gradients(self) -> bool:
        """Whether there is a finite step, of gradients and not of activations, that trains."""
        stats = self.snapshot.stats
        are_activations = stats is not None and stats.activity is not None
        return bool(len(self.steps) and self.model.trained.any() and not are_activations)

    @cached_property
    def age(self) -> int:
        """Steps watched, counting a cycle of accumulation as one."""
        watched, window = self.snapshot.step - self.snapshot.start, self.snapshot.window
        return round(watched * np.mean(~window.has(StepFlag.ACCUMULATING))) if watched else 0

    @property
    def settled(self) -> bool:
        return self.age >= self.limits.settling_steps

    @property
    def dying(self) -> bool:
        """Whether the latest step was non-finite."""
        return bool(self.snapshot.window.stages[-1:].any())

    def signal(self, name: str, absent: float = np.nan) -> np.ndarray:
        """A tracked signal. Old files and single steps have none, and NaN compares as false."""
        found = self.snapshot.signals.get(name)
        return np.full(len(self.snapshot.leaves.names), absent) if found is None else found

    @cached_property
    def gradient_now(self) -> np.ndarray:
        """Each row's median gradient norm over the last few steps."""
        return np.median(self.steps.channel("gradient")[-PRESENT_STEPS:], axis=0).astype(float)

    @cached_property
    def gradient_at_start(self) -> np.ndarray:
        return self.steps.channel("gradient")[0].astype(float)

    @cached_property
    def params_at_start(self) -> np.ndarray:
        """Each row's first parameter norm; NaN if the watcher was not given the parameters."""
        return self._params(0)

    @cached_property
    def params_now(self) -> np.ndarray:
        return self._params(-1)

    def _params(self, place: int) -> np.ndarray:
        norms = self.steps.channel("parameter")[place].astype(float)
        return norms if self.steps.has(StepFlag.PARAMS)[place] else norms * np.nan

    @cached_property
    def weight_growth(self) -> np.ndarray:
        """Each row's parameter norm now, over its first."""
        return self.params_now / self.params_at_start

    @cached_property
    def gradient_growth(self) -> np.ndarray:
        """Each row's gradient norm now, over its first."""
        return self.gradient_now / self.gradient_at_start

    @cached_property
    def gradient_share(self) -> float:
        """The norm of all trained rows' gradients now, over their first."""
        now, first = (g[self.model.trained] for g in (self.gradient_now, self.gradient_at_start))
        return float(np.linalg.norm(now) / np.linalg.norm(first))

    @cached_property
    def shrinking_shares(self) -> np.ndarray:
        """For each row, the share of all sampled gradients that asked for it to be smaller."""
        return self.signal("scale.shrinking_steps") / self.snapshot.signals.get("scale.steps", 1)

    @property
    def has_no_grip(self) -> bool:
        """Whether batches change the loss by far more than steps as long as the weights would."""
        grip = (self.gradient_now * self.params_now)[self.model.matrices].sum()
        loss = self.loss
        return bool(loss and loss.keeps_its_noise and loss.noise > CLEAR_OF_NOISE * grip > 0)

    @cached_property
    def gains_now(self) -> np.ndarray:
        return np.where(self.model.matrices, self.params_now / self.model.outputs**0.5, np.nan)

    @cached_property
    def gains(self) -> np.ndarray:
        """The least by which each weight multiplied the scale of its input at the start."""
        return np.where(self.model.matrices, self.params_at_start / self.model.outputs**0.5, np.nan)

    @cached_property
    def updates(self) -> Updates | None:
        """`None` if no update was seen beside its parameters, or could be told from them."""
        return measure_updates(self.snapshot, self.steps, self.model)

    @cached_property
    def loss(self) -> LossCurve | None:
        """`None` without `value=`."""
        if not self.has_gradients:
            return None
        sensitivity = np.nansum(self.gradient_at_start * self.params_at_start * self.model.trained)
        slope = 0 if self.head is None else self.signal("scale.first_slope", 0)[self.head]
        return loss_curve(self.snapshot, self.steps, max(float(slope), 0), float(sensitivity))

    @property
    def head(self) -> int | None:
        return self.model.head

    @property
    def reach(self) -> float:
        """What the first loss would change by, had the output layer doubled along its gradient."""
        row = self.model.output
        return 0.0 if row is None else self.gradient_at_start[row] * self.params_at_start[row]

    @cached_property
    def stalled(self) -> bool:
        """Whether the loss is known not to have fallen, in a run long enough to tell."""
        loss = self.loss
        return bool(
            loss and self.settled and loss.fell_less_than(max(loss.noise, loss.trivial_fall))
        )

    @cached_property
    def relapse(self) -> int | None:
        """The step at which the loss gave up its gain for good, if it did."""
        loss = self.loss
        if loss is None or (step := loss.relapse()) is None:
            return None
        # Before the latest steps only blocks are known, but the cause leaves a peak.
        peak = np.median(self.signal("peaks.gradient_norm_step")[self.model.weights])
        starts = loss.block_steps
        is_near = starts[starts < step][-1] <= peak < starts[starts > step].min(initial=step)
        return int(peak) if is_near and (peak < step or step in starts) else step

    @property
    def timid(self) -> bool:
        """Whether steps are small, hardly change the slope, and have added up to little."""
        updates = self.updates
        if updates is None or not updates.has_room or not self.gradient_persists:
            return False
        # A fine-tune takes such steps on purpose.
        if self.learned or not self.from_scratch:
            return False
        rows = updates.driven & self.sized
        rows = rows if rows.any() else updates.driven
        travelled = self.age * np.median(updates.now[rows])
        peak = np.quantile(updates.peaks[rows], UPPER_QUARTILE)
        return bool(2 * peak < self.limits.timid_update and travelled < _SHORT_WAY)

    @cached_property
    def sized(self) -> np.ndarray:
        """The rows that started far enough from zero to measure a step by."""
        return self.rms(self.params_at_start) > _NEAR_ZERO_RMS

    @cached_property
    def overshot(self) -> bool:
        return self.loss is not None and self.loss.rose_far()

    @property
    def blew_up(self) -> bool:
        """Whether the global norm had run away by the last finite step."""
        norms = self.steps.global_norms.astype(float)
        return bool(len(norms) and norms[-1] > self.limits.exploding_growth * norms[0] > 0)

    @property
    def faded(self) -> bool:
        """Whether the gradient has shrunk by as much as `blew_up` asks it to grow."""
        now, start = (
            g[self.model.trained].max() for g in (self.gradient_now, self.gradient_at_start)
        )
        return bool(now * self.limits.exploding_growth < start)

    @property
    def applied_shares(self) -> np.ndarray:
        """How far each row moved along its updates. NaN without the parameters."""
        return np.where(self.signal("applied.samples") > 0, self.signal("applied.share"), np.nan)

    @property
    def is_plain_descent(self) -> bool:
        """Whether each update points straight against its gradient."""
        cosines = self.signal("direction.gradient_cosine")
        return self.updates is not None and bool(np.isclose(cosines, -1)[self.updates.driven].all())

    @property
    def gradient_persists(self) -> bool:
        """Whether the global norm has kept a tenth of its early size."""
        norms = self.steps.global_norms
        return bool(MARGIN * np.median(norms[-PRESENT_STEPS:]) > np.median(norms[:PRESENT_STEPS]))

    @cached_property
    def from_scratch(self) -> bool:
        """Whether it began as an initialiser leaves a model. If not, its past is unknown."""
        model = self.model
        vectors = self.rms(self.params_at_start)[model.trained & ~model.matrices]
        constant = (vectors == 0) | np.isclose(vectors, 1, rtol=_ROUNDING)
        if self.head is None or 2 * constant.sum() >= len(vectors):
            return True
        gain = np.median(self.gains[model.matrices])
        return bool(np.isclose(gain, _UNIFORM_GAIN, rtol=_GAIN_TOLERANCE))

    @property
    def has_more_to_learn(self) -> bool:
        """Whether that is certain, because the whole model or its last layer was new."""
        return self.from_scratch or not self.model.of_bias(self.params_at_start)[self.head].any()

    @property
    def inflated(self) -> bool:
        """Whether the weights of a network have ended far above any ordinary scale."""
        gains = self.gains_now[self.model.matrices]
        return bool(len(gains) > 1 and np.median(gains) > self.limits.large_gain)

    @cached_property
    def learned(self) -> bool:
        """Whether training has plainly worked, so that odd gradients are no cause for alarm.

        A model that has lost its layers can still learn a constant, so all must have a gradient.
        """
        if self.loss is None or not self.loss.fell_far:
            return False
        rms = self.rms(self.gradient_now)
        had_one = self.model.matrices & (self.gradient_at_start > 0) & self.model.is_layered
        return bool((rms[had_one] >= rms.max() / self.limits.vanishing_span).all())

    def rms(self, norms: np.ndarray) -> np.ndarray:
        return norms / np.sqrt(np.maximum(self.snapshot.leaves.sizes, 1))

    def names(self, rows: np.ndarray, worst: np.ndarray | None = None) -> tuple[str, ...]:
        """The names of the masked `rows`, by falling `worst`."""
        chosen = np.flatnonzero(rows)
        if worst is not None:
            chosen = chosen[np.argsort(-worst[chosen], kind="stable")]
        return tuple(self.snapshot.leaves.names[row] for row in chosen)


def shared[Fact](measure: Callable[[RunFacts], Fact]) -> Callable[[RunFacts], Fact]:
    """For a measurement outside `RunFacts`: it is taken once a run, so callers must not edit it."""

    @wraps(measure)
    def once(facts: RunFacts) -> Fact:
        if measure not in facts.remembered:
            facts.remembered[measure] = measure(facts)
        return facts.remembered[measure]

    return once
