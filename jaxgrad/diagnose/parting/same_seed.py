"""Where two runs that began alike first differ by more than rounding."""

import numpy as np

from jaxgrad.diagnose.parting.pair import STEPS_AT_ONCE, Parting, RunPair

# Relative differences. Rounding alone reaches the first within a step, and seeds pass the second.
_ROUNDING, _SAME_START = 1e-5, 1e-4
# Hardware that sums in no fixed order shows it within this many steps.
_REPEATABLE_STEPS = 8
# On such hardware runs drift apart by themselves, but not this fast in one step, nor this far: by
# the first share in their first step, and by the second when a ReLU flips in one of them.
_DRIFT_GROWTH, _FIRST_CHANGE, _LATER_CHANGE = 100, 0.02, 0.15
_DRIFTED_APART = 0.01
_LAYERS_TO_AGREE = 3  # on a factor: fewer could by chance


def first_difference(pair: RunPair) -> tuple[Parting | None, bool]:
    """The first real difference, and whether the runs agreed until then, or else throughout."""
    if not _start_alike(pair):
        return None, False
    drift, equal_steps, gradient = 0.0, 0, pair.quantities.index("gradient")
    for start in range(0, len(pair.steps), STEPS_AT_ONCE):
        norms = [pair.norms(q, slice(start, start + STEPS_AT_ONCE)) for q in pair.quantities]
        if equal_steps == start and all(np.array_equal(*both) for both in norms):
            equal_steps += STEPS_AT_ONCE
            continue
        differences = np.stack(list(map(_relative_difference, norms)), axis=1)
        for place, measured in enumerate(differences, start):
            # From the very same gradients, the same optimizer makes the very same updates.
            same_gradients = equal_steps == place and not measured[gradient].any()
            repeatable = same_gradients or equal_steps >= _REPEATABLE_STEPS
            equal_steps += equal_steps == place and not measured.any()
            by_quantity: np.ndarray = np.where(pair.meaningful | repeatable, measured, 0)
            largest = float(by_quantity.max())
            least = _LATER_CHANGE if drift else _FIRST_CHANGE
            limit = _ROUNDING if repeatable else max(least, _DRIFT_GROWTH * drift)
            if largest > limit:
                first = int((by_quantity.max(axis=1) > limit).argmax())
                return pair.parting(place, pair.quantities[first], by_quantity[first]), True
            if (drift := max(drift, largest)) > _DRIFTED_APART:
                return None, False
    return None, True


def _start_alike(pair: RunPair) -> bool:
    """Whether most first gradients agree, or differ by one factor, as two seeds' would not."""
    if not pair.quantities:
        return False
    a, b = pair.norms("gradient", 0).astype(float)
    ratios = np.log(b / a)
    if not len(ratios := ratios[np.isfinite(ratios)]):
        return False
    equal, scaled = (np.sum(np.abs(ratios - at) < _SAME_START) for at in (0, np.median(ratios)))
    return bool(equal >= len(ratios) / 2 or scaled >= max(len(ratios) / 2, _LAYERS_TO_AGREE))


def _relative_difference(norms: np.ndarray) -> np.ndarray:
    """The size of the logarithm of the ratio. It is infinite where only one is finite."""
    finite = np.isfinite(norms)
    a, b = np.maximum(norms, np.finfo(np.float32).tiny)
    difference = np.abs(np.log(np.divide(a, b, dtype=float)))
    return np.where(finite[0] & finite[1], difference, np.where(finite[0] == finite[1], 0, np.inf))
