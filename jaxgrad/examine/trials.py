"""Trains copies of the run for a few steps. One compiled step serves every rate and remedy."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgrad.examine.batches import Batch
from jaxgrad.examine.budget import Budget
from jaxgrad.examine.failures import once, unless_it_fails
from jaxgrad.examine.loss import Feed, TracedLoss
from jaxgrad.examine.memory import own_copy
from jaxgrad.examine.optimizer import TrialOptimizer, at_count
from jaxgrad.examine.question import CannotRun, Remedy
from jaxgrad.examine.scores import Scorer, Scores, switched
from jaxgrad.records.snapshot import Snapshot
from jaxgrad.records.transfer import take_snapshot

AS_GIVEN = Remedy("nothing changed")
HOPELESS_RISE = 1e4  # times the size of the first loss
LAST_TRY = 2  # long trials' worth
WARM_UP_SHARE = 4  # a long warm-up is squeezed into a quarter of a trial


class Outcome(NamedTuple):
    """How a trial went."""

    factor: float
    losses: list[float]
    before: Scores
    after: Scores | None  # `None` if it diverged


class Controls(NamedTuple):
    """The traced arguments by which trials differ."""

    switches: np.ndarray  # bool[remedies]
    weights: np.ndarray  # float32[terms]
    factors: np.ndarray  # float32[leaves]
    decay: np.float32
    gain: np.float32


class Training:
    """A copy of the run."""

    def __init__(self, trials: Trials, remedy: Remedy, factor: float) -> None:
        self._trials, self._controls = trials, trials.controls(remedy, factor)
        self.remedy, self.factor = remedy, factor
        feed = trials.loss.feed([])
        leaves = list(feed.leaves)
        for place, value in remedy.leaves().items():
            leaves[place] = jax.device_put(value.astype(leaves[place].dtype), _home(leaves[place]))
        # The step donates its arguments, so it must have buffers of its own.
        own = own_copy(lambda: (leaves, feed.state, trials.optimizer.state))
        self.feed, self.opt_state = feed._replace(leaves=own[0], state=own[1]), own[2]
        self.losses: list[float] = []

    def next_feed(self) -> Feed:
        batches = self._trials.loss.batches.training
        return self.feed._replace(batch=batches[len(self.losses) % len(batches)])

    def step(self, batch: Batch, count: int) -> None:
        """One step, with the schedules at `count` unless that is negative."""
        self._trials.budget.spend()
        arguments = (
            *self.feed._replace(batch=batch),
            self.opt_state,
            self._controls,
            np.int32(count),
        )
        run = functools.partial(self._trials.step, *arguments)
        results = unless_it_fails(run) if self.losses else run()
        if results is None:
            self.losses.append(math.nan)
            self.opt_state = None  # it was donated
            return
        value, leaves, state, self.opt_state = results
        self.feed = self.feed._replace(leaves=leaves, state=state)
        self.losses.append(float(value))

    def update_at_peak(self, batch: Batch) -> None:
        """One whole update from `batch`, at the schedules' highest rate."""
        for _ in range(self._trials.budget.accumulation):
            self.step(batch, self._trials.optimizer.peak or -1)

    def train_until(self, steps: int, rise: float = HOPELESS_RISE) -> bool:
        """Whether it got there without diverging."""
        optimizer, warm_up = (
            self._trials.optimizer,
            self._trials.budget.trial_steps // WARM_UP_SHARE,
        )
        while len(self.losses) < steps:
            count = optimizer.count_at(len(self.losses), warm_up, self.remedy.holds_rate)
            self.step(self.next_feed().batch, count)
            first, last = self.losses[0], self.losses[-1]
            if not math.isfinite(last) or last - first > rise * (abs(first) or 1):
                return False
        return True


class LongRun(NamedTuple):
    """The run as given, taken beyond the length of a trial."""

    outcome: Outcome
    snapshot: Snapshot | None  # of its watcher; `None` if the loss raised an error


class Trials:
    """Runs each trial once, and keeps its outcome."""

    def __init__(
        self,
        loss: TracedLoss,
        optimizer: TrialOptimizer,
        budget: Budget,
        remedies: Sequence[Remedy],
        metric: Callable[[Any], Any] | None,
    ) -> None:
        self.loss, self.optimizer, self.budget = loss, optimizer, budget
        self._remedies = [remedy for remedy in remedies if remedy.edits and _applies(loss, remedy)]
        self._outcomes: dict[tuple[Remedy, float, Remedy], Outcome] = {}
        self._starts: dict[tuple[Any, Remedy | None], Scores] = {}
        self._long: dict[tuple[Remedy, float, int], Outcome] = {}
        self._last_try: Outcome | None = None
        self.scorer = Scorer(loss, self._remedies, metric, budget.surveys)
        self.step = loss.jit(self._step, donate_argnums=(0, 1, 4))

    def run(
        self, remedy: Remedy = AS_GIVEN, factor: float = 1.0, scored_as: Remedy | None = None
    ) -> Outcome:
        """Trains with `remedy`, and scores the result under the edits of `scored_as` or its own."""
        key = remedy, factor, scored_as or remedy
        if key == (AS_GIVEN, 1.0, AS_GIVEN):
            _ = self.long_run
        if key not in self._outcomes:
            self.budget.require(self.budget.trial_steps)
            training = Training(self, remedy, factor)
            self._outcomes[key] = self._outcome(training, self.budget.trial_steps, key[2])
        return self._outcomes[key]

    @once
    def long_run(self) -> LongRun:
        self.budget.require(self.budget.long_steps)
        training = Training(self, AS_GIVEN, 1.0)
        outcome = self._outcome(training, self.budget.trial_steps, AS_GIVEN, math.inf)
        self._outcomes[AS_GIVEN, 1.0, AS_GIVEN] = outcome
        if outcome.after and self.budget.long_steps > self.budget.trial_steps:
            outcome = self._outcome(training, self.budget.long_steps, AS_GIVEN, math.inf)
        return LongRun(outcome, training.opt_state and take_snapshot(training.opt_state))

    def run_long(self, remedy: Remedy = AS_GIVEN, factor: float = 1.0, steps: int = 0) -> Outcome:
        """Trains with `remedy` for `steps`, or else for as long as the run as given."""
        key = remedy, factor, steps or self.budget.long_steps
        if key == (AS_GIVEN, 1.0, self.budget.long_steps):
            return self.long_run.outcome
        if key not in self._long:
            self.budget.require(key[2])
            self._long[key] = self._outcome(Training(self, remedy, factor), key[2], remedy)
        return self._long[key]

    def last_try(self, factor: float, steps: int) -> Outcome:
        """One trial of up to `steps` steps, which later calls get again."""
        if self._last_try is None:
            steps = min(steps, LAST_TRY * self.budget.long_steps)
            if steps <= self.budget.trial_steps:
                raise CannotRun("The budget does not cover a longer trial.")
            self._last_try = self._outcome(Training(self, AS_GIVEN, factor), steps, AS_GIVEN)
        return self._last_try

    @property
    def by_rate(self) -> list[Outcome]:
        """The trials so far of the run as given, by rising factor."""
        own = [o for key, o in self._outcomes.items() if key[0] is key[2] is AS_GIVEN]
        return sorted(own, key=lambda outcome: outcome.factor)

    def controls(self, remedy: Remedy, factor: float) -> Controls:
        if remedy.edits and remedy not in self._remedies:
            raise CannotRun("It could not be applied to this program.")
        terms, leaves = range(len(self.loss.terms)), range(len(self.loss.parameters.leaves))
        return Controls(
            np.array([own is remedy for own in self._remedies], bool),
            np.array([remedy.weights.get(place, 1) for place in terms], np.float32),
            np.array([factor * remedy.factors.get(place, 1) for place in leaves], np.float32),
            np.float32(remedy.decay),
            np.float32(remedy.gain),
        )

    def _outcome(
        self, training: Training, steps: int, scored_as: Remedy, rise: float = HOPELESS_RISE
    ) -> Outcome:
        start = training.remedy.leaves, scored_as if scored_as.edits else None
        if start not in self._starts:
            self._starts[start] = self.scorer.scores(training.feed, scored_as)
        survived = training.train_until(steps, rise)
        score = functools.partial(self.scorer.scores, training.feed, scored_as)
        after = unless_it_fails(score) if survived else None
        after = after if after and np.isfinite(after.losses).any() else None
        return Outcome(training.factor, list(training.losses), self._starts[start], after)

    def _step(self, *arguments: Any) -> Any:
        feed, (opt_state, controls, count) = Feed(*arguments[:4]), arguments[4:]
        loss, structure = self.loss, self.loss.parameters.structure
        edits = [*loss.weighting(controls.weights)]
        edits += switched([remedy.edits for remedy in self._remedies], controls.switches)

        def objective(leaves: Any) -> tuple[jax.Array, list[Any]]:
            value, *state = loss.compute(loss.flow.outputs, feed._replace(leaves=leaves), edits)
            return value, state

        value, backward, state = jax.vjp(objective, feed.leaves, has_aux=True)
        (grads,) = backward(controls.gain.astype(value.dtype))
        updates, opt_state = self.optimizer.update(
            grads,
            at_count(opt_state, count),
            [controls.decay.astype(leaf.dtype) * leaf for leaf in feed.leaves],
            value=value,
            value_fn=lambda tree: objective(structure.flatten_up_to(tree))[0],
        )
        leaves = [
            (leaf + controls.factors[place].astype(update.dtype) * update).astype(leaf.dtype)
            for place, (leaf, update) in enumerate(zip(feed.leaves, updates, strict=True))
        ]
        return value, leaves, state, opt_state


def _applies(loss: TracedLoss, remedy: Remedy) -> bool:
    """All trials share one step, which an edit that cannot be traced would take from them all."""
    edits = switched([remedy.edits, remedy.scoring_edits or ()], np.ones(2, bool))
    try:
        jax.eval_shape(
            lambda feed: loss.compute([loss.anatomy.loss], feed, edits),
            loss.feed(loss.batches.every[0]),
        )
    except Exception:
        return False
    return True


def _home(leaf: jax.Array) -> Any:
    return leaf.sharding if leaf.committed else None
