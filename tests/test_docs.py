"""The examples of each page run, and print what the page shows."""

import re
from pathlib import Path

import pytest

import jaxgrad
from tests.manual import EXAMPLE, run_examples

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.parent != ROOT))
        for page in PAGES
        if EXAMPLE.search(page.read_text("utf-8"))
    ],
)
def test_examples_print_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for match, printed in run_examples(page):
        # Figures vary between versions of JAX, and long output is shown in part.
        shown, real = (
            set(re.findall(r"[A-Za-z_]{2,}", text)) for text in (match[2] or "", printed)
        )
        assert shown <= real, f"{page.name} shows other output than this:\n{printed}"


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in jaxgrad.__all__ if f"`{name}" not in reference] == []
