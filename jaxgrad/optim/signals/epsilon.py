"""How much of the denominator of Adam's or RMSprop's update is its epsilon.

The state does not hold epsilon, so the host finds the one that best explains a sample of updates as
`a * mu / (sqrt(nu) + epsilon)`, with further terms for the gradient itself and for decay. `share`
is each row's median of `epsilon / (sqrt(nu) + epsilon)`, and is NaN for a row with no such moments.
It is absent if no epsilon explains the updates.
"""

import numpy as np

from jaxgrad.measure.sample import SAMPLE_SIZE
from jaxgrad.optim.observation import SAMPLED_TREES
from jaxgrad.optim.signal import Shapes, Signal, Store, Values

_FITTED_ROWS = 6
_FEWEST_COORDINATES = 8
_REACH = 300.0  # Epsilon is sought this far beyond the roots of `nu`.
_SPACING, _RIDGE = np.linspace(0, 1, 40), 1e-12
# Of the four terms, two are divided by the denominator. This is its power in a product of two.
_POWERS = np.add.outer([1, 1, 0, 0], [1, 1, 0, 0])
_LARGEST_MISFIT = 0.02  # as a share of the squared update


def _read(values: Values, shapes: Shapes) -> Values:
    sample = values["sample"]
    roots = np.sqrt(sample[SAMPLED_TREES.index("second_moment")], dtype=float)
    counts = np.count_nonzero(roots > 0, axis=1)
    middle = SAMPLE_SIZE - (counts + 1) // 2
    typical = np.sort(roots)[np.arange(len(roots)), np.minimum(middle, SAMPLE_SIZE - 1)]
    usable = (counts >= _FEWEST_COORDINATES) & np.isfinite(sample).all(axis=(0, 2))
    if not usable.any():
        return {}
    # Epsilon shows where it is near the second moment, so take rows from the whole range.
    ranked = np.flatnonzero(usable)[np.argsort(typical[usable])]
    places = np.arange(_FITTED_ROWS) * (len(ranked) - 1) // (_FITTED_ROWS - 1)
    rows = ranked[places] if len(ranked) > _FITTED_ROWS else ranked
    epsilon = _best_epsilon(sample[:, rows].astype(float), typical[rows])
    if epsilon is None:
        return {}
    return {"share": np.where(counts > 0, epsilon / (typical + epsilon), np.nan).astype("f4")}


def _best_epsilon(sample: np.ndarray, typical: np.ndarray) -> float | None:
    gradient, update, parameter, first, second = sample
    lowest, highest = typical.min() / _REACH, typical.max() * _REACH
    epsilons = lowest * (highest / lowest) ** _SPACING
    factors = 1 / (np.sqrt(second)[:, None] + epsilons[:, None])  # [rows, epsilons, coordinates]
    terms = np.stack([first, gradient, parameter, update], axis=-1)
    pairs = np.einsum("rci,rcj->rcij", terms, terms).reshape(*first.shape, -1)
    by_power = pairs.sum(1, keepdims=True), factors @ pairs, factors**2 @ pairs
    products = np.choose(_POWERS.ravel(), by_power).reshape(*factors.shape[:2], *_POWERS.shape)
    misfits = _unexplained(products).mean(0)
    best = int(misfits.argmin())
    # Where all second moments are alike, as at a constant gradient, any epsilon fits.
    decided = misfits.max() > max(4 * misfits[best], np.finfo(np.float32).eps)
    return float(epsilons[best]) if decided and misfits[best] < _LARGEST_MISFIT else None


def _unexplained(products: np.ndarray) -> np.ndarray:
    """From vectors' inner products, the share of the last one's square that the others leave."""
    norms = np.sqrt(np.diagonal(products, axis1=-2, axis2=-1)).clip(np.finfo(float).tiny ** 0.5)
    cosines = products / norms[..., None] / norms[..., None, :]
    # The ridge lets a vector be zero, or a multiple of another.
    return np.linalg.cholesky(cosines + _RIDGE * np.eye(norms.shape[-1]))[..., -1, -1] ** 2


SIGNAL = Signal("epsilon", Store.SAMPLES, {}, read=_read, borrowed={"sample": "sample.trees"})
