"""Gradient diagnostics for JAX: what went wrong, in which layer, at which step, and what to do."""

from jaxgrad.measure.histogram import HISTOGRAM_EDGES
from jaxgrad.measure.stats import LeafStats, TreeStats, tree_stats

__all__ = ["HISTOGRAM_EDGES", "LeafStats", "TreeStats", "tree_stats"]
