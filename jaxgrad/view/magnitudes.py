"""The histograms of a report, trimmed for drawing."""

from collections.abc import Sequence

import numpy as np

from jaxgrad.measure.histogram import HISTOGRAM_EDGES

# The lowest bin reaches down to zero, which has no logarithm; float32 stops here.
_EDGES = np.maximum(HISTOGRAM_EDGES, np.finfo(np.float32).smallest_subnormal)


def occupied_bins(histogram: Sequence[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The counts from the first bin in use to the last, and their edges. One must be in use."""
    first, last = np.flatnonzero(histogram)[[0, -1]]
    return np.asarray(histogram[first : last + 1]), _EDGES[first : last + 2]
