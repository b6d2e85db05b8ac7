"""Fills in the HTML templates. Whatever a template is given appears as text, never as markup."""

import functools
from typing import Any

lazy import jinja2

from jaxgrad.view.outline import Outline
from jaxgrad.view.words import printable

NOTEBOOK_ROWS, PAGE_ROWS = 64, 600


def fragment(outline: Outline) -> str:
    """HTML for a notebook, with no script."""
    return render("outline.html", outline=outline)


def render(template: str, **values: Any) -> str:
    """The file of that name in `templates/`, filled with `values`."""
    return _templates().get_template(template).render(values)


@functools.cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("jaxgrad.view"),
        autoescape=True,
        trim_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
