"""An outline as a fragment for notebooks, and as a page with plots that works offline."""

import contextlib
import functools
from typing import Any

from jaxgrad.view.extras import install_hint, require
from jaxgrad.view.outline import Outline
from jaxgrad.view.subject import NothingToShow, Subject
from jaxgrad.view.text_heatmap import text_heatmap

NOTEBOOK_ROWS, PAGE_ROWS = 64, 2000
_CLOSE_UP = 64  # steps on each side of a fault


def fragment(outline: Outline) -> str:
    """HTML with no script."""
    return _templates().get_template("outline.html").render(outline=outline)


def page(outline: Outline, subject: Subject) -> str:
    """A whole document. Without the `plot` extra, it has a text heatmap in place of the plots."""
    plots: dict[str, Any] = {}
    if len(subject.trace):
        try:
            plots = {"library": _vega_library(), "specs": _specs(subject)}
        except ModuleNotFoundError:
            plots = {"heatmap": text_heatmap(subject, "rms"), "install_hint": install_hint("plot")}
    return _templates().get_template("page.html").render(outline=outline, **plots)


@functools.cache
def _templates() -> Any:
    import jinja2  # Here, to keep it out of the time that `import jaxgrad` takes.

    loader = jinja2.PackageLoader("jaxgrad.view", ".")
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)


def _vega_library() -> str:
    version = require("altair", "plot").SCHEMA_VERSION.rpartition(".")[0]
    return require("vl_convert", "plot").javascript_bundle(vl_version=version)


def _specs(subject: Subject) -> list[dict[str, Any]]:
    plots = require("jaxgrad.view.plots", "plot")
    relative = functools.partial(plots.heatmap, quantity="relative")
    wanted = [(plots.norm, subject)]
    wanted += [(relative, close_up) for close_up in _close_ups(subject)]
    wanted += [(relative, subject)] if len(subject.trace) > 1 else []
    rest = (plots.heatmap, plots.flow, plots.updates, plots.histogram, plots.activations)
    specs = []
    for draw, shown in wanted + [(draw, subject) for draw in rest]:
        with contextlib.suppress(NothingToShow):
            specs.append(draw(shown).to_dict(validate=False))
    return specs


def _close_ups(subject: Subject) -> list[Subject]:
    """The steps around the foremost warning and critical finding of a run too long to show them."""
    centres, close_ups = [], []
    for severity in ("warning", "critical") if len(subject.trace) > 4 * _CLOSE_UP else ():
        step = next((f.step for f in subject.events if f.severity == severity), None)
        if step is not None and all(abs(step - centre) >= _CLOSE_UP for centre in centres):
            centres.append(step)
            with contextlib.suppress(NothingToShow):
                close_ups.append(subject.zoom((step - _CLOSE_UP, step + _CLOSE_UP)))
    return close_ups
