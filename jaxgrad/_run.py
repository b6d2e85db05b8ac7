"""`load` and `Run`: the front for a whole recorded run."""

import functools
import operator
import os
from collections.abc import Iterable
from pathlib import Path

lazy import pandas as pd

from jaxgrad._report import Report, report_snapshot
from jaxgrad._views import Views
from jaxgrad.diagnose.ignoring import ignored_ids
from jaxgrad.diagnose.review import review
from jaxgrad.diagnose.rules import RULE_IDS
from jaxgrad.diagnose.thresholds import Thresholds
from jaxgrad.records.archive import Archive, Member, Rollback
from jaxgrad.records.episodes import Episode
from jaxgrad.records.rows import StepRecord, step_records
from jaxgrad.records.transfer import Index, require_member
from jaxgrad.records.values import places_of
from jaxgrad.records.verdicts import Health
from jaxgrad.storage.run.background import wait_for_writes
from jaxgrad.storage.run.reader import Contents, RunFileError, read_run
from jaxgrad.view import tables
from jaxgrad.view.outline import Outline
from jaxgrad.view.run_outline import run_outline
from jaxgrad.view.timeline import Timeline


class Run(Views):
    """Every recorded step of a run. It comes from `load` or from `Recorder.run`."""

    def __init__(
        self,
        archive: Archive,
        thresholds: Thresholds | None = None,
        ignore: Iterable[str] = (),
        name: str | None = None,
    ) -> None:
        self._archive, self._limits = archive, thresholds or Thresholds()
        self._ignore = ignored_ids(ignore, RULE_IDS)
        self.name = name  # for headlines; `load` takes it from the file

    def __repr__(self) -> str:
        return self.to_text()

    @functools.cached_property
    def steps(self) -> tuple[StepRecord, ...]:
        """The steps, oldest first, as in `Report.history`."""
        return tuple(step_records(self._archive.trace, places_of(self._last.layers)))

    @property
    def metrics(self) -> dict[str, dict[int, float]]:
        """Each scalar given to `record`, by step."""
        return self._archive.metrics

    @property
    def gaps(self) -> tuple[range, ...]:
        """The steps that were not recorded."""
        return self._archive.gaps

    @property
    def rollbacks(self) -> tuple[Rollback, ...]:
        """Each return to an earlier checkpoint. `load(path, attempt=n)` shows what it undid."""
        return self._archive.rollbacks

    @functools.cached_property
    def episodes(self) -> tuple[Episode, ...]:
        """The trouble along the whole run, oldest first, with what became of it."""
        return review(self._archive, self._last.findings, self._limits, self._ignore)

    @property
    def health(self) -> Health:
        """That of the last report, but "warning" if the loss never came back from a fault."""
        unhealed = (episode.outcome == "unhealed" for episode in self.episodes)
        return "warning" if self._last.health == "healthy" and any(unhealed) else self._last.health

    def report(
        self,
        step: int | None = None,
        *,
        thresholds: Thresholds | None = None,
        ignore: Iterable[str] = (),
    ) -> Report:
        """Diagnoses one moment, with the rules of the live report.

        At a step where `record` was called, the two are equal. In between, norms and losses are
        that step's own, and the other statistics are the latest from before it, or `None`.

        Args:
            step: Report as of right after this step, counted from 0 as in `steps`. By default,
                the last.
            thresholds: Replaces the limits that the rules use.
            ignore: The IDs of rules to silence, beside those given to `load`.
        """
        archive = self._archive
        snapshot = archive.latest() if step is None else archive.snapshot(operator.index(step))
        ignore = self._ignore | ignored_ids(ignore, RULE_IDS)
        return report_snapshot(snapshot, thresholds or self._limits, ignore, self.metrics)

    def to_dataframe(self) -> pd.DataFrame:
        """A row per step and layer, with the loss, the global norm and the metrics of that step."""
        return tables.step_frame(self._timeline(events=False))

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Writes the rows of `to_dataframe`. It does not need pandas."""
        tables.write_csv(path, self._timeline(events=False))

    @functools.cached_property
    def _last(self) -> Report:
        return self.report()

    def _outline(self, max_rows: int) -> Outline:
        return run_outline(self._timeline(), self.health, self.episodes, self._archive, max_rows)

    def _timeline(self, events: bool = True) -> Timeline:
        # The events take a pass over the whole run to find.
        episodes = self.episodes if events else ()
        return Timeline.of_run(self._last, self._archive, self.name, episodes)


def load(
    path: str | os.PathLike[str],
    *,
    index: Index = None,
    attempt: int | None = None,
    thresholds: Thresholds | None = None,
    ignore: Iterable[str] = (),
) -> Run:
    """Opens a file that `Recorder` wrote, or is still writing.

    Args:
        path: The run file.
        index: Picks a member of a vmapped sweep.
        attempt: Read the run as it stood before this rollback, counted from 0.
        thresholds: Replaces the limits that the rules use, in every report and view of this run.
        ignore: The IDs of rules to silence there, as in `Finding.rule`.

    Raises:
        RunFileError: The file is foreign, damaged or of a newer version. It is a `ValueError`.

    >>> import tempfile, jax.numpy as jnp, jaxgrad
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jaxgrad.Recorder(f"{folder}/run.jsonl").record(jaxgrad.tree_stats([jnp.ones(4)]))
    ...     load(f"{folder}/run.jsonl").report(step=0).global_norm
    2.0
    """
    contents = read_file(path, attempt)
    member = pick_member(contents, index, str(path))
    archive = contents.members[member]
    if attempt is not None and attempt != len(archive.rollbacks):
        raise ValueError(
            f"{path} has no attempt {attempt!r}. Pass one from 0 to {len(archive.rollbacks)}."
        )
    return runs_of(contents, Path(path).stem, thresholds, ignore)[member]


def load_members(
    path: str | os.PathLike[str],
    *,
    thresholds: Thresholds | None = None,
    ignore: Iterable[str] = (),
) -> dict[Member, Run]:
    """The run of each member in a file. One that is no sweep has the member `()`."""
    return runs_of(read_file(path), Path(path).stem, thresholds, ignore)


def read_file(path: str | os.PathLike[str], attempt: int | None = None) -> Contents:
    """The contents of a run file, with all that this process's sinks have received."""
    wait_for_writes()
    with Path(path).open("rb") as file:
        contents = read_run(file, str(path), attempt)
    if not contents.end:
        raise RunFileError(f"{path} is empty. Give the path that `jaxgrad.Recorder` wrote to.")
    return contents


def runs_of(
    contents: Contents, name: str | None, thresholds: Thresholds | None, ignore: Iterable[str]
) -> dict[Member, Run]:
    """The run of each member, named as in "sweep[3]"."""
    ignore = ignored_ids(ignore, RULE_IDS)
    return {
        member: Run(archive, thresholds, ignore, f"{name or 'run'}{[*member]}" if member else name)
        for member, archive in contents.members.items()
    }


def pick_member(contents: Contents, index: Index, holder: str) -> Member:
    """The member at `index`, which may be left out if they are all replicas of one run."""
    (first, archive), *others = contents.members.items()
    if index is None and all(archive.repeats(other) for _, other in others):
        return first
    member = require_member(contents.sweep, index, holder)
    if member not in contents.members:
        raise ValueError(f"{holder} holds no step of member {index!r} yet. Pass another `index=`.")
    return member
