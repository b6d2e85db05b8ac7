"""Altair charts. Importing this package needs the `plot` extra."""

from jaxgrad.view.plots.curves import norm, updates
from jaxgrad.view.plots.depth import activations, flow
from jaxgrad.view.plots.heatmap import heatmap
from jaxgrad.view.plots.magnitudes import histogram

__all__ = ["activations", "flow", "heatmap", "histogram", "norm", "updates"]
