"""One step as the signals see it: what `update` was given, and the measurements they share."""

import dataclasses
import enum
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgrad.measure.devices import measure_if
from jaxgrad.measure.kernel import MOMENTS, combined_norm
from jaxgrad.measure.sample import SAMPLE_SIZE, sample_coordinates
from jaxgrad.measure.stats import StatsTable, TreeStats, measure_norms
from jaxgrad.model.layout import Layout
from jaxgrad.optim.options import Options
from jaxgrad.optim.signal import Values

Arrays = list[jax.Array]  # in the order of the layout's leaves

CHANNELS: tuple[str, ...] = ("gradient", "update", "parameter")
SAMPLED_TREES = (*CHANNELS, "first_moment", "second_moment")
STAGES = (None, "parameter", "activation", "loss", "gradient", "update")  # earliest first


class StepFlag(enum.IntFlag):
    """What is known about a step."""

    LOSS = 1
    UPDATES = 2
    PARAMS = 4
    LOSS_SCALE = 8
    FULL = 16  # every statistic was taken, not only the norms
    ACCUMULATING = 32  # `MultiSteps` held the update back
    FLOAT16 = 64  # some gradient has that dtype


class Accumulation(NamedTuple):
    """Where a wrapped `MultiSteps` stands at one step."""

    emitted: jax.Array  # bool: it applied the accumulated gradient
    earlier: jax.Array  # int32: microbatches accumulated before this one
    before: Arrays | None  # their sum or mean; None if it accumulates something else
    after: Arrays | None


class StepInputs(NamedTuple):
    """What one `update` call showed the watcher."""

    grads: Arrays
    updates: Arrays | None
    params: Arrays | None
    loss: jax.Array | None
    loss_scale: jax.Array | None
    probes: tuple[TreeStats, TreeStats] | None
    accumulation: Accumulation | None
    first_moments: Arrays | None  # Adam's `mu` or momentum's `trace` after this step, or zeros
    second_moments: Arrays | None  # Adam's or RMSprop's `nu`, likewise


@dataclasses.dataclass
class Observation:
    """The argument of a signal's `update`. Gradients have any loss scale divided out."""

    options: Options
    layout: Layout
    frozen: np.ndarray  # bool[rows]
    inputs: StepInputs
    before: Values  # the totals and samples as the last step left them, by "signal.column"
    norms: dict[str, jax.Array]  # float[rows] for each of `CHANNELS` that was given
    gathered_sample: Callable[[], dict[str, jax.Array]]  # of trees that are at hand for the norms
    statistics: StatsTable
    full: jax.Array  # bool: `statistics` were taken at this step

    @property
    def number(self) -> jax.Array:
        return self.before["clock.step"]

    @property
    def age(self) -> jax.Array:
        return self.number - self.before["clock.start"]

    @property
    def dtype(self) -> np.dtype:
        return self.norms["gradient"].dtype

    @property
    def emitted(self) -> Any:
        """Whether the optimizer took a step, and did not just accumulate."""
        accumulation = self.inputs.accumulation
        return np.True_ if accumulation is None else accumulation.emitted

    @cached_property
    def sizes(self) -> np.ndarray:
        """The entries of each row."""
        shapes = self.layout.by_row([leaf.row_shape for leaf in self.layout.leaves])
        return np.array([np.prod(shape) for shape in shapes], self.dtype)

    def trained(self, values: jax.Array) -> jax.Array:
        """`values` by row, with zeros for the frozen ones."""
        frozen = np.broadcast_to(self.frozen, values.shape)
        return jnp.where(frozen, 0, values) if frozen.any() else values

    @cached_property
    def global_norms(self) -> dict[str, jax.Array]:
        """Each of `norms`, for all trained rows together."""
        together = combined_norm(self.trained(jnp.stack([*self.norms.values()])))
        return dict(zip(self.norms, together, strict=True))

    @property
    def global_norm(self) -> jax.Array:
        return self.global_norms["gradient"]

    @cached_property
    def stage(self) -> jax.Array:
        """The index in `STAGES` of the earliest that is non-finite, or 0."""
        bad = {name: ~jnp.isfinite(norm) for name, norm in self.global_norms.items()}
        if self.inputs.loss is not None:
            bad["loss"] = ~jnp.isfinite(self.inputs.loss)
        if self.inputs.probes is not None:
            max_abs = self.inputs.probes[0].table.row_moments[:, MOMENTS.index("max_abs")]
            bad["activation"] = activations_are_bad(max_abs, bad.get("loss", bad["gradient"]))
        stage = jnp.int32(0)
        for name in sorted(bad, key=STAGES.index, reverse=True):
            stage = jnp.where(bad[name], STAGES.index(name), stage)
        return stage

    @cached_property
    def sample(self) -> dict[str, jax.Array]:
        """`[rows, SAMPLE_SIZE]` fixed coordinates of each tree. For `Store.SAMPLES` alone."""
        inputs = self.inputs
        moments = (inputs.first_moments, inputs.second_moments)
        given = (inputs.grads, inputs.updates, inputs.params, *moments)
        named = zip(SAMPLED_TREES, given, strict=True)
        samples = self.gathered_sample()
        trees = {name: x for name, x in named if x is not None and name not in samples}
        if trees:
            samples.update(zip(trees, self.sample_of(*trees.values()), strict=True))
        if inputs.loss_scale is not None:
            samples["gradient"] /= inputs.loss_scale
        return samples

    def last_sample(self, tree: str) -> jax.Array:
        """What `sample[tree]` was at the latest sampled step that moved anything."""
        return self.before["sample.trees"][SAMPLED_TREES.index(tree)]

    @property
    def follows_sample(self) -> jax.Array:
        """Whether `last_sample` is of the update before this one."""
        sampled = self.before["sample.updates"]
        return (sampled > 0) & (sampled == self.before["clock.updates"])

    @property
    def sample_weights(self) -> np.ndarray:
        """What turns a sum over each row's sample into an estimate for the whole row."""
        return np.maximum(self.sizes / SAMPLE_SIZE, 1)

    def sample_of(self, *trees: Arrays) -> jax.Array:
        return sample_coordinates(trees, self.layout, self.options.axis_name).astype(self.dtype)

    def norms_of(self, tree: Arrays) -> jax.Array:
        return measure_norms([tree], self.layout, self.options.axis_name)[0].astype(self.dtype)

    def measure_if[Result](
        self, needed: Any, measure: Callable[[], Result], otherwise: Result
    ) -> Result:
        """Skips the work of `measure` on steps that do not need it."""
        return measure_if(needed, measure, otherwise, self.inputs.grads, self.options.axis_name)


def activations_are_bad(max_abs: Any, output_is_bad: Any) -> Any:
    """Whether the forward pass broke. An inf may be a mask, so it counts only if it did harm."""
    xp = max_abs.__array_namespace__()  # The host asks too.
    return xp.isnan(max_abs).any() | (xp.isinf(max_abs).any() & output_is_bad)
