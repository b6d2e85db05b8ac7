"""Puts an outline, its data, the styles and the scripts into one file."""

import functools
import importlib.resources
from collections.abc import Sequence
from typing import Any

lazy from markupsafe import Markup  # It comes with jinja2.

from jaxgrad.records.examination import ExaminationRecord
from jaxgrad.view.html import render
from jaxgrad.view.outline import Outline
from jaxgrad.view.page.figures import Section, run_sections
from jaxgrad.view.page.packing import pack
from jaxgrad.view.page.run_data import explorer_data
from jaxgrad.view.page.trials import examination_sections
from jaxgrad.view.timeline import Timeline
from jaxgrad.view.words import named_numbers

_STYLES = ("theme", "layout", "plots", "tables")
# A page opened from a file cannot import modules, so the scripts share one scope, in this order.
_SCRIPTS = (
    *("unpack", "dom", "axis", "scale", "plot", "figures"),
    *("runs", "marks", "curves", "history", "colors", "heatmap"),
    *("table", "flow", "controls", "main"),
)
_CHECK_ORDER = ("failed", "passed", "skipped")


def run_page(outline: Outline, timelines: Sequence[Timeline]) -> str:
    """The page of a report, of a run, or of two runs side by side."""
    shown = [own.with_lead_ups() for own in timelines if len(own.trace) and own.names]
    entries = [entry for group in outline.findings.values() for entry in group]
    explorer = explorer_data(shown, entries) if shown else None
    return _page(
        "run.html",
        outline,
        [*run_sections(shown)],
        explorer,
        names=[timeline.name for timeline in shown],
        folded=explorer and sum(layer["folded"] for layer in explorer["layers"]),
        recorded=explorer and {finding["step"] for finding in explorer["findings"]} - {None},
    )


def examination_page(outline: Outline, exam: ExaminationRecord) -> str:
    """The page of an examination: its repairs, its rate trials and its checks."""
    checks = sorted(exam.checks, key=lambda check: _CHECK_ORDER.index(check.status))
    repairs = sorted(enumerate(exam.repairs), key=lambda item: item[1].confirmed)
    return _page(
        "examination.html",
        outline,
        [*examination_sections(exam)],
        checks=[(check, named_numbers(check.numbers)) for check in checks],
        repair_of={repair.rule: f"repair-{place}" for place, repair in repairs},
    )


def _page(
    template: str, outline: Outline, sections: list[Section], explorer: Any = None, **values: Any
) -> str:
    figures = [figure | {"host": section.id} for section in sections for figure in section.figures]
    code = _code() | {"data": pack({"explorer": explorer, "figures": figures})}
    values |= {name: Markup(text) for name, text in code.items()}
    return render(template, outline=outline, sections=sections, explorer=explorer, **values)


@functools.cache
def _code() -> dict[str, str]:
    def read(*paths: str) -> str:
        folder = importlib.resources.files("jaxgrad.view.page")
        return "\n".join(folder.joinpath(path).read_text("utf-8") for path in paths)

    return {
        "styles": read("vendor/uPlot.min.css", *(f"styles/{name}.css" for name in _STYLES)),
        "library": f"/*\n{read('vendor/uPlot.LICENSE')}*/\n{read('vendor/uPlot.iife.min.js')}",
        "scripts": read(*(f"scripts/{name}.js" for name in _SCRIPTS)),
    }
