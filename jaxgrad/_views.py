"""The ways to look at a `Report`, a `Run` or a `Comparison`, which the three share."""

import os
from pathlib import Path
from typing import Any

lazy import altair as alt

from jaxgrad.model.names import Globs
from jaxgrad.view import html, text
from jaxgrad.view.extras import require
from jaxgrad.view.outline import Outline
from jaxgrad.view.page import run_page
from jaxgrad.view.text_heatmap import text_heatmap
from jaxgrad.view.thinning import Quantity
from jaxgrad.view.timeline import Steps, Timeline, zoom_all


class Views:
    """Text, HTML and plots.

    A plot is an Altair chart and needs the `plot` extra. A notebook shows it, and
    `chart.save("plot.png")` writes it. `steps=(start, stop)` and `layers="block_3/*"` zoom in.
    """

    def _outline(self, max_rows: int) -> Outline:
        raise NotImplementedError

    def _timeline(self) -> Timeline:
        raise NotImplementedError

    def _timelines(self) -> list[Timeline]:
        return [self._timeline()]

    def _zoom(self, steps: Steps = None, layers: Globs = None) -> list[Timeline]:
        return zoom_all(self._timelines(), steps, layers)

    def to_text(self, max_rows: int = text.MAX_ROWS) -> str:
        """What `print` shows. A table of more than `max_rows` layers folds into blocks."""
        return text.outline_text(self._outline(max_rows))

    def verdict(self) -> str:
        """The health and the findings alone, as text."""
        return text.outline_text(self._outline(text.MAX_ROWS)._replace(facts={}, tables=[]))

    def _repr_html_(self) -> str:
        return html.fragment(self._outline(html.NOTEBOOK_ROWS))

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one interactive page with the verdict, plots and layers. It works offline."""
        page = run_page(self._outline(html.PAGE_ROWS), self._timelines())
        Path(path).write_text(page, encoding="utf-8")

    def text_heatmap(
        self, quantity: Quantity = "rms", *, steps: Steps = None, layers: Globs = None
    ) -> str:
        """`plot_heatmap` for a terminal. It needs no extra."""
        return text_heatmap(self._zoom(steps, layers), quantity)

    def plot_heatmap(
        self, quantity: Quantity = "rms", *, steps: Steps = None, layers: Globs = None
    ) -> alt.LayerChart:
        """Layers against steps. A dark band is a starved layer, and a bright column is a spike.

        Args:
            quantity: The gradient's "rms", its norm "relative" to that layer's median, or the
                "update_ratio". A cell that covers several steps or layers shows their peak.
                A comparison shows the second run's value over the first's.
            steps: A start and a stop, as in `range`.
            layers: Globs of the layers to show.
        """
        return _plots().heatmap(self._zoom(steps, layers), quantity)

    def plot_flow(self, *, steps: Steps = None) -> alt.LayerChart:
        """Gradient RMS by depth, with a slider for the step. A healthy line is roughly level."""
        return _plots().flow(self._zoom(steps))

    def plot_norm(self, *, steps: Steps = None) -> alt.VConcatChart:
        """The global norm with the advised clip threshold and the findings, above the loss."""
        return _plots().norm(self._zoom(steps))

    def plot_updates(self, *, steps: Steps = None, layers: Globs = None) -> alt.LayerChart:
        """Update norm over parameter norm. For a weight, 0.001 to 0.01 is usual."""
        return _plots().updates(self._zoom(steps, layers))

    def plot_histogram(self, *, layers: Globs = None) -> alt.VConcatChart:
        """The latest gradient magnitudes against the ranges of float16 and float8."""
        return _plots().histogram(self._zoom(layers=layers))

    def plot_activations(self) -> alt.VConcatChart:
        """The latest activations: their RMS, their gradient's, and dead and saturated shares."""
        return _plots().activations(self._timelines())


def _plots() -> Any:
    return require("jaxgrad.view.plots", "plot")
