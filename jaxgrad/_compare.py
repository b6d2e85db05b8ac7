"""`compare` and `Comparison`: the front for two runs side by side."""

import dataclasses
import functools
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

lazy import pandas as pd

from jaxgrad._report import Report
from jaxgrad._run import Run, load
from jaxgrad._views import Views
from jaxgrad.diagnose.comparison import compared_fields, faults_only_in
from jaxgrad.records.comparison import ComparisonRecord
from jaxgrad.records.values import to_plain, to_strict
from jaxgrad.records.verdicts import Finding
from jaxgrad.view import tables
from jaxgrad.view.comparison_outline import comparison_outline
from jaxgrad.view.outline import Outline
from jaxgrad.view.timeline import Timeline, aligned

RunSource = Run | Report | str | os.PathLike[str]


class Comparison(ComparisonRecord, Views):
    """Two runs side by side. It comes from `compare`, and has the views of a `Run`.

    Attributes:
        step: The first step at which the runs part, or `None`.
        layers: Those that part at that step, the furthest first.
        quantity: What parts: the norm of the "gradient", "update" or "parameter", or the "loss".
        identical_before: Whether the runs agreed to rounding until then, or throughout.
    """

    runs: dataclasses.InitVar[Sequence[Run | Report]]

    def __post_init__(self, runs: Sequence[Run | Report]) -> None:
        object.__setattr__(self, "_runs", runs)  # They are no part of its value.

    def __repr__(self) -> str:
        return self.to_text()

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The warnings and critical findings that only one of the runs has."""
        return self.findings_only_in_a + self.findings_only_in_b

    @functools.cached_property
    def findings_only_in_a(self) -> tuple[Finding, ...]:
        """The faults of the first run that the second lacks."""
        return faults_only_in(*self._all_findings())

    @functools.cached_property
    def findings_only_in_b(self) -> tuple[Finding, ...]:
        """The faults of the second run that the first lacks."""
        return faults_only_in(*reversed(self._all_findings()))

    def to_dict(self) -> dict[str, Any]:
        """The fields as dicts, lists and scalars."""
        return to_plain(self._fields())

    def to_json(self) -> str:
        """`to_dict` as strict JSON."""
        return json.dumps(to_strict(self._fields()), allow_nan=False)

    def to_dataframe(self) -> pd.DataFrame:
        """The rows of both runs' `to_dataframe`, with the run's name in the column `run`."""
        return tables.step_frame(*self._timelines())

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Writes the rows of `to_dataframe`. It does not need pandas."""
        tables.write_csv(path, *self._timelines())

    def _fields(self) -> dict[str, Any]:
        names = [field.name for field in dataclasses.fields(self)]  # pyright: ignore
        return {n: getattr(self, n) for n in (*names, "findings_only_in_a", "findings_only_in_b")}

    def _all_findings(self) -> list[tuple[Finding, ...]]:
        # They take a pass of the rules over each whole run, far longer than `step` takes.
        timelines = [run._timeline() for run in vars(self)["_runs"]]
        return [(*timeline.events, *timeline.report.findings) for timeline in timelines]

    def _outline(self, max_rows: int) -> Outline:
        healths = [run.health for run in vars(self)["_runs"]]
        return comparison_outline(self, self._timelines(), healths, max_rows)

    def _timelines(self) -> list[Timeline]:
        own = (self.findings_only_in_a, self.findings_only_in_b)
        return [
            dataclasses.replace(run._timeline(), name=name, events=events, parts_at=self.step)
            for run, name, events in zip(vars(self)["_runs"], self.names, own, strict=True)
        ]


def compare(a: RunSource, b: RunSource, *, ignore: Iterable[str] = ()) -> Comparison:
    """Finds the first step and the layers where two runs part, and the findings that differ.

    Runs from one seed part at their first real difference. Runs from different seeds part only
    beyond what seeds do by themselves. The runs may differ in length and in layers.

    Args:
        a: A `Run`, the path of a run file, or a `Report`. Usually the run that worked.
        b: The other run.
        ignore: The IDs of rules to silence in the files that this call loads.

    >>> import jax.numpy as jnp, jaxgrad
    >>> def run(slip):
    ...     with jaxgrad.Recorder() as recorder:
    ...         for step in range(5):
    ...             grads = {"v": jnp.ones(2), "w": jnp.ones(2) * (slip if step >= 3 else 1.0)}
    ...             recorder.record(jaxgrad.tree_stats(grads))
    ...     return recorder.run
    >>> found = compare(run(1.0), run(1.5))
    >>> found.step, found.layers
    (3, ('w',))
    """
    runs = [_as_run(source, ignore) for source in (a, b)]
    timelines = [run._timeline(False) if isinstance(run, Run) else run._timeline() for run in runs]
    fields = compared_fields(aligned(timelines), [timeline.names for timeline in timelines])
    return Comparison(names=_names((a, b), timelines), runs=runs, **fields)


def _as_run(source: RunSource, ignore: Iterable[str]) -> Run | Report:
    if isinstance(source, Run | Report):
        return source
    if isinstance(source, str | os.PathLike):
        return load(source, ignore=ignore)
    raise TypeError(
        f"`compare` takes runs, and got a {type(source).__name__}. Pass `recorder.run`, the path "
        "of a run file, or `jaxgrad.report(state)`."
    )


def _names(sources: Sequence[RunSource], timelines: Sequence[Timeline]) -> tuple[str, str]:
    """The runs' own names, else their files' folders, else "a" and "b": the first that differ."""
    folders = [
        None if isinstance(s, Run | Report) else Path(s).resolve().parent.name for s in sources
    ]
    for a, b in ([timeline.name for timeline in timelines], folders):
        if a and b and a != b:
            return a, b
    return "a", "b"
