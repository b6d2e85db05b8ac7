"""What one update does to each leaf, which shows a decay, a clip or an epsilon at work."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgrad.examine.question import Remedy
from jaxgrad.examine.trials import AS_GIVEN, Training, Trials


class Movement(NamedTuple):
    """Each has an entry per leaf."""

    norms: np.ndarray
    growth: np.ndarray  # along the leaf, as a share of it

    @property
    def length(self) -> np.float64:
        return np.float64(np.linalg.norm(self.norms))


class FirstUpdate:
    """Takes the first update, at the schedules' peak, once for each remedy."""

    def __init__(self, trials: Trials) -> None:
        self._trials, self._measure = trials, trials.loss.jit(_movements)
        self._taken: dict[Remedy, Movement] = {}

    def __call__(self, remedy: Remedy = AS_GIVEN) -> Movement:
        if remedy not in self._taken:
            loss, training = self._trials.loss, Training(self._trials, remedy, 1.0)
            training.update_at_peak(loss.batches.training[0])
            rows = self._measure(training.feed.leaves, loss.parameters.leaves)
            self._taken[remedy] = Movement(*np.array(rows, np.float64).T)
        return self._taken[remedy]


def _movements(ends: list[jax.Array], starts: list[jax.Array]) -> list[tuple[jax.Array, ...]]:
    def movement(end: jax.Array, start: jax.Array) -> tuple[jax.Array, ...]:
        step, start = (jnp.real(x).astype(jnp.float32) for x in (end - start, start))
        return jnp.sqrt(jnp.sum(step * step)), jnp.sum(step * start) / jnp.sum(start * start)

    return list(map(movement, ends, starts, strict=True))
