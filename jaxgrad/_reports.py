"""`reports` and `Reports`: the front for the members of a vmapped state."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

lazy import pandas as pd

from jaxgrad._recorder import Recorder
from jaxgrad._report import Report, report_snapshot
from jaxgrad._run import Run, load_members
from jaxgrad.diagnose.ignoring import ignored_ids
from jaxgrad.diagnose.rules import RULE_IDS
from jaxgrad.diagnose.thresholds import Thresholds
from jaxgrad.records.archive import Member
from jaxgrad.records.transfer import take_snapshots
from jaxgrad.view import html, tables, text
from jaxgrad.view.sweep_outline import SweepMember, sweep_outline


class Reports(Sequence[Report]):
    """A `Report` for each member of a sweep, in the members' order. It comes from `reports`.

    It prints as one table, with the sick members first. Under nested `vmap`s, `found[i, j]` picks
    a member, and a single index counts through all of them.
    """

    def __init__(self, members: Mapping[Member, Report | Run]) -> None:
        self._reports = {
            place: own.report() if isinstance(own, Run) else own for place, own in members.items()
        }
        self._in_order = tuple(self._reports.values())
        self._members = [
            SweepMember(place, own.health, self._reports[place], getattr(own, "episodes", ()))
            for place, own in members.items()
        ]

    def __len__(self) -> int:
        return len(self._in_order)

    @overload
    def __getitem__(self, index: int | Member) -> Report: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Report]: ...
    def __getitem__(self, index: int | Member | slice) -> Report | Sequence[Report]:
        if not isinstance(index, tuple):
            return self._in_order[index]
        if index not in self._reports:
            raise IndexError(f"There is no member {index}. The last is {self.indices[-1]}.")
        return self._reports[index]

    def __repr__(self) -> str:
        return text.outline_text(sweep_outline(self._members))

    def _repr_html_(self) -> str:
        return html.fragment(sweep_outline(self._members))

    @property
    def indices(self) -> tuple[Member, ...]:
        """Each member's place along the vmapped axes, as `report(source, index=...)` takes it."""
        return tuple(self._reports)

    @property
    def health(self) -> str:
        """The worst of any member."""
        return sweep_outline(self._members).health

    def to_dataframe(self) -> pd.DataFrame:
        """A row per member, with its health, its foremost finding and its overall values."""
        return tables.member_frame(self._members)


def reports(
    source: Any,
    *,
    thresholds: Thresholds | None = None,
    name: str | None = None,
    ignore: Iterable[str] = (),
) -> Reports:
    """Reads every member of a vmapped `source` in one device transfer, and diagnoses each.

    Args:
        source: As in `report`, with leading axes from `vmap`. Without any, it has one member.
            It may also be the path of a recorded sweep, or its `Recorder`.
        thresholds: Replaces the limits that the rules use.
        name: Picks one of several watchers.
        ignore: The IDs of rules to silence.

    >>> import jax, jax.numpy as jnp, jaxgrad
    >>> grads = {"w": jnp.array([[3.0, 4.0], [jnp.nan, 1.0]])}
    >>> [found.health for found in reports(jax.vmap(jaxgrad.tree_stats)(grads))]
    ['healthy', 'critical']
    """
    ignore = ignored_ids(ignore, RULE_IDS)
    if isinstance(source, str | os.PathLike):
        return Reports(load_members(source, thresholds=thresholds, ignore=ignore))
    if isinstance(source, Recorder):
        return Reports({at: _rejudged(run, thresholds, ignore) for at, run in source.runs.items()})
    snapshots = take_snapshots(source, name=name)
    return Reports({at: report_snapshot(own, thresholds, ignore) for at, own in snapshots.items()})


def _rejudged(run: Run, thresholds: Thresholds | None, ignore: frozenset[str]) -> Run:
    return Run(run._archive, thresholds or run._limits, ignore | run._ignore, run.name)
