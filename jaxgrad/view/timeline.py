"""What plots and exports look at: the same shape for a report's ring and for a whole run."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxgrad.diagnose.parting import RunPair
from jaxgrad.model.names import Globs, select
from jaxgrad.optim.observation import STAGES, StepFlag
from jaxgrad.records.archive import Archive
from jaxgrad.records.episodes import Episode
from jaxgrad.records.rows import LayerRecord, StepRecord
from jaxgrad.records.snapshot import Trace
from jaxgrad.records.summary import ReportRecord
from jaxgrad.records.verdicts import Finding
from jaxgrad.view.stages import depth_order

Steps = range | tuple[int, int] | None


class NothingToShow(ValueError):
    """The data that a view needs was not recorded."""


@dataclasses.dataclass(frozen=True, eq=False)
class Timeline:
    """Some steps, the report at their end, and the findings to mark on them."""

    report: ReportRecord
    trace: Trace
    events: tuple[Finding, ...]
    rows: list[int]  # those to show, from input to output where that is known
    metrics: dict[str, dict[int, float]] = dataclasses.field(default_factory=dict)
    name: str | None = None
    parts_at: int | None = None  # in a comparison, the step at which the runs part

    @classmethod
    def of(cls, report: ReportRecord) -> Timeline:
        """The ring of `report`."""
        trace = _trace(report.history, len(report.layers))
        return cls(report, trace, report.findings, depth_order(report.layers))

    @classmethod
    def of_run(
        cls, last: ReportRecord, archive: Archive, name: str | None, episodes: Sequence[Episode]
    ) -> Timeline:
        """Every recorded step of a run."""
        events = tuple(episode.finding for episode in most_serious(episodes))
        return cls(last, archive.trace, events, depth_order(last.layers), archive.metrics, name)

    @property
    def names(self) -> list[str]:
        """Of every row, shown or not."""
        return list(self.report.layers)

    @property
    def sizes(self) -> np.ndarray:
        """Of every row, and at least 1."""
        return np.array([max(layer.size, 1) for layer in self.report.layers.as_list()])

    def with_lead_ups(self) -> Timeline:
        """With the steps that led up to a NaN, which a report keeps after they left its ring."""
        incidents = filter(None, (self.report.first_nonfinite, self.report.latest_nonfinite))
        known = [record for incident in incidents for record in incident.history]
        if np.isin([record.step for record in known], self.trace.steps).all():
            return self
        return dataclasses.replace(
            self, trace=Trace.join([_trace(known, len(self.names)), self.trace])
        )

    def zoom(self, steps: Steps = None, layers: Globs = None) -> Timeline:
        """Keeps `steps`, from its start up to but not including its stop, and `layers`.

        Without `layers`, it keeps those that train or are in a finding.
        """
        trace, rows, names = self.trace, self.rows, self.names
        if not len(trace):
            raise NothingToShow("There is no step to show. Take one, and report or record again.")
        if steps is not None:
            start, stop = (steps.start, steps.stop) if isinstance(steps, range) else steps
            trace = trace[slice(*np.searchsorted(trace.steps, [start, stop]))]
            if not len(trace):
                raise NothingToShow(
                    f"`steps={steps!r}` holds no recorded step. Choose some from "
                    f"{self.trace.steps[0]} to {self.trace.steps[-1]}."
                )
        if layers:
            chosen = select(layers, names, "layers")
            rows = [row for row in rows if names[row] in chosen]
        else:
            records, blamed = self.report.layers.as_list(), set(self.report.problematic_layers)
            rows = [row for row in rows if not records[row].frozen or names[row] in blamed] or rows
        return dataclasses.replace(self, trace=trace, rows=rows)


def zoom_all(timelines: Sequence[Timeline], steps: Steps, layers: Globs) -> list[Timeline]:
    """Zooms each run, and leaves out one that has none of `steps` or `layers`."""
    zoomed, errors = [], []
    for timeline in timelines:
        try:
            zoomed.append(timeline.zoom(steps, layers))
        except ValueError as error:
            errors.append(error)
    if not zoomed:
        raise errors[0]
    return zoomed


def all_layers(timelines: Sequence[Timeline]) -> dict[str, LayerRecord]:
    """The layers of any of the runs."""
    return {name: row for timeline in timelines for name, row in timeline.report.layers.items()}


def metric_names(timelines: Sequence[Timeline]) -> list[str]:
    """The metrics of any of the runs."""
    return list(dict.fromkeys(name for timeline in timelines for name in timeline.metrics))


def aligned(timelines: Sequence[Timeline]) -> RunPair:
    """Two runs on the steps and layers that they share."""
    sizes = [dict(zip(t.names, t.sizes.tolist(), strict=True)) for t in timelines]
    return RunPair.of([timeline.trace for timeline in timelines], sizes)


def most_serious(episodes: Sequence[Episode]) -> list[Episode]:
    """Faults that lasted, then those that passed, then harmless spikes; the earliest first."""
    return sorted(episodes, key=lambda e: (e.outcome == "passed", e.finding.severity == "info"))


def update_ratios(trace: Trace) -> tuple[np.ndarray, np.ndarray]:
    """`[steps, rows]` of update norm over parameter norm, and where that is defined."""
    params = trace.channel("parameter")
    defined = trace.has(StepFlag.UPDATES | StepFlag.PARAMS)[:, None] & (params != 0)
    with np.errstate(all="ignore"):
        return trace.channel("update") / params, defined


def _trace(history: Sequence[StepRecord], rows: int) -> Trace:
    norms, labels, values = np.zeros((len(history), 3, rows)), [], []
    for place, record in enumerate(history):
        for channel, known in enumerate((record.norms, record.update_norms, record.param_norms)):
            norms[place, channel] = 0 if known is None else known.as_list()
        marks = {
            StepFlag.LOSS: record.loss is not None,
            StepFlag.UPDATES: record.update_norms is not None,
            StepFlag.PARAMS: record.param_norms is not None,
            StepFlag.ACCUMULATING: record.accumulating,
        }
        bits = sum(mark for mark, holds in marks.items() if holds)
        labels.append((record.step, bits, STAGES.index(record.nonfinite)))
        values.append((record.loss or 0.0, record.global_norm, 0.0))
    return Trace(*np.reshape(labels, (-1, 3)).T, *np.reshape(values, (-1, 3)).T, norms)  # pyright: ignore
