"""Two runs on the steps and layers that they share."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxgrad.optim.observation import StepFlag
from jaxgrad.records.snapshot import Trace
from jaxgrad.records.values import places_of

# In the order of cause and effect within one step.
_FLAGS = {"parameter": StepFlag.PARAMS, "gradient": StepFlag(0), "update": StepFlag.UPDATES}
_EARLY = 64  # steps
# A gradient this far below the whole is rounding error, as that of a bias before a normalisation.
_ROUNDING_SHARE = 1e-6
# A layer parts with the furthest one if it moved at least this share as far.
_LEADING_SHARE = 0.5
_TIE_DIGITS = 4  # Layers that moved equally far, but for rounding, keep their order.
STEPS_AT_ONCE = 1024


class Parting(NamedTuple):
    """The first step at which two runs differ, and in what."""

    step: int
    quantity: str
    layers: tuple[str, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class RunPair:
    """Two traces with the same steps. `rows` picks the shared layers from each."""

    traces: tuple[Trace, Trace]
    rows: tuple[Any, Any]
    names: tuple[str, ...]
    sizes: np.ndarray

    @classmethod
    def of(cls, traces: Sequence[Trace], sizes: Sequence[dict[str, int]]) -> RunPair:
        """Aligns two traces. `sizes` holds the size of each of their rows, by name."""
        names = tuple(name for name in sizes[0] if name in sizes[1])
        _, *places = np.intersect1d(traces[0].steps, traces[1].steps, True, return_indices=True)
        a, b = (trace[_index(own)] for trace, own in zip(traces, places, strict=True))
        rows_a, rows_b = (_index([own[name] for name in names]) for own in map(places_of, sizes))
        smaller = [max(min(sizes[0][name], sizes[1][name]), 1) for name in names]
        return cls((a, b), (rows_a, rows_b), names, np.array(smaller))

    @property
    def steps(self) -> np.ndarray:
        return self.traces[0].steps

    @functools.cached_property
    def quantities(self) -> list[str]:
        """The norms by layer that both runs measured."""
        return [name for name, flag in _FLAGS.items() if self.names and self.both_have(flag)]

    def both_have(self, flag: StepFlag) -> bool:
        return all(trace.has(flag).all() for trace in self.traces)

    def finite(self) -> RunPair:
        """Without the steps at which either run had a NaN or inf."""
        kept = _index(np.flatnonzero((self.traces[0].stages == 0) & (self.traces[1].stages == 0)))
        return dataclasses.replace(self, traces=(self.traces[0][kept], self.traces[1][kept]))

    def norms(self, quantity: str, places: Any) -> np.ndarray:
        """`[2, places, layers]` norms."""
        own = zip(self.traces, self.rows, strict=True)
        return np.stack([trace.channel(quantity)[places][..., rows] for trace, rows in own])

    def heights(self, quantity: str, places: Any, floor: float) -> np.ndarray:
        """The logarithms of `norms` over `floor` times each layer's level, and 0 below that."""
        limits = np.finfo(np.float32)
        floors = np.maximum(floor * self._levels[quantity], limits.tiny)
        floors = np.where(self.meaningful, floors, limits.max)
        return np.log(np.maximum(self.norms(quantity, places), floors)) - np.log(floors)

    @functools.cached_property
    def meaningful(self) -> np.ndarray:
        """Which layers have a gradient that is more than rounding error, or none at all."""
        usual = self._levels["gradient"]
        return (usual == 0) | (usual > _ROUNDING_SHARE * usual.max())

    def parting(self, place: Any, quantity: str, distances: np.ndarray | None = None) -> Parting:
        """A parting at `place`, in the layers whose `distances` lead."""
        distances = np.zeros(0) if distances is None else distances
        leading = (distances > 0) & (distances >= _LEADING_SHARE * distances.max(initial=0))
        rows = [
            row for row in np.argsort(-distances.round(_TIE_DIGITS), kind="stable") if leading[row]
        ]
        return Parting(int(self.steps[place]), quantity, tuple(self.names[row] for row in rows))

    @functools.cached_property
    def _levels(self) -> dict[str, np.ndarray]:
        """Each layer's usual norm early on, in the run where it is higher."""
        early = {q: np.nan_to_num(self.norms(q, slice(_EARLY)), posinf=0) for q in self.quantities}
        return {quantity: np.median(own, axis=1).max(axis=0) for quantity, own in early.items()}


def _index(places: Any) -> Any:
    """A slice where `places` are consecutive, which spares a copy of a long run."""
    if len(places) and (np.diff(places) == 1).all():
        return slice(places[0], places[-1] + 1)
    return np.asarray(places, int)
