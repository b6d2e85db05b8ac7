"""`report` and `Report`: the front that joins records, diagnosis and views."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

lazy import pandas as pd

from jaxgrad._views import Views
from jaxgrad.diagnose.thresholds import Thresholds
from jaxgrad.diagnose.verdict import judged_fields
from jaxgrad.measure.noise import NoiseScale
from jaxgrad.records.grouping import group_report
from jaxgrad.records.rows import layer_records
from jaxgrad.records.snapshot import Snapshot
from jaxgrad.records.summary import ReportRecord, measured_fields
from jaxgrad.records.transfer import Index, take_snapshot
from jaxgrad.records.values import to_plain
from jaxgrad.storage.report import REPORT
from jaxgrad.view import loggers, tables
from jaxgrad.view.outline import Outline
from jaxgrad.view.report_outline import report_outline
from jaxgrad.view.timeline import Timeline


class Report(ReportRecord, Views):
    """One moment of a run: its statistics and the verdict on them, as frozen plain values."""

    def __repr__(self) -> str:
        return self.to_text()

    def grouped(self, depth: int = 1) -> Self:
        """The same report with the leaves folded by the first `depth` parts of their names."""
        return group_report(self, depth)

    def to_dict(self) -> dict[str, Any]:
        """The fields as dicts, lists and scalars. A step's norms are lists, ordered as `layers`."""
        return to_plain(self)

    def to_json(self) -> str:
        """Strict JSON that `from_json` reads back equal, NaN and infinities included."""
        return REPORT.dumps(self)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Reads what `to_json` wrote."""
        return REPORT.loads(cls, text)

    def to_dataframe(self) -> pd.DataFrame:
        """A row per layer, with its name in the column `layer`."""
        return tables.layer_frame(self)

    def scalars(self, *, layers: bool = True, prefix: str = "") -> dict[str, float]:
        """A flat dict for any logger. What was not measured is left out.

        Args:
            layers: Whether to include values of single layers and activations.
            prefix: Goes before every name.

        >>> import jax.numpy as jnp, jaxgrad
        >>> report(jaxgrad.tree_stats({"w": jnp.array([3.0, 4.0])})).scalars()["norm/w"]
        5.0
        """
        return loggers.scalars(self, layers, prefix)

    def to_tensorboard(self, writer: Any, *, layers: bool = True, prefix: str = "") -> None:
        """Writes `scalars` and any histograms through a tensorboardX or PyTorch `SummaryWriter`."""
        loggers.to_tensorboard(self, writer, layers, prefix)

    def to_wandb(
        self, run: Any, *, layers: bool = True, prefix: str = "", step: int | None = None
    ) -> None:
        """Logs `scalars` and any histograms to a wandb run, at `step` or else the latest step."""
        loggers.to_wandb(self, run, layers, prefix, step)

    def _outline(self, max_rows: int) -> Outline:
        return report_outline(self, max_rows)

    def _timeline(self) -> Timeline:
        return Timeline.of(self)


def report(
    source: Any,
    *,
    activations: Any = None,
    thresholds: Thresholds | None = None,
    name: str | None = None,
    index: Index = None,
    noise: NoiseScale | None = None,
    ignore: Iterable[str] = (),
) -> Report:
    """Reads `source` in one device transfer and diagnoses it.

    Args:
        source: A `TreeStats`, or anything that holds a watch state at any depth: an optax state,
            a Flax `TrainState`, an `nnx.Optimizer`.
        activations: The result of `activation_stats`, or the probes from `value_and_grad`.
        thresholds: Replaces the limits that the rules use.
        name: Picks one of several watchers.
        index: Picks a member of a vmapped or replicated state.
        noise: The result of `noise_scale`, or several stacked, for the accumulation advice.
        ignore: The IDs of rules to silence, as in `Finding.rule`.

    >>> import jax.numpy as jnp, jaxgrad
    >>> found = report(jaxgrad.tree_stats({"a": jnp.ones(2), "b": jnp.array([jnp.nan])}))
    >>> found.health, found.problematic_layers
    ('critical', ('b',))
    """
    snapshot = take_snapshot(source, activations=activations, noise=noise, name=name, index=index)
    return report_snapshot(snapshot, thresholds, ignore)


def report_snapshot(
    snapshot: Snapshot,
    thresholds: Thresholds | None = None,
    ignore: Iterable[str] = (),
    metrics: Mapping[str, Mapping[int, float]] | None = None,
) -> Report:
    """Diagnoses a moment, whether it comes from the device or from a run file."""
    limits = thresholds or Thresholds()
    return Report(
        layers=layer_records(snapshot, limits.vanishing, limits.exploding),
        **measured_fields(snapshot),
        **judged_fields(snapshot, limits, ignore, metrics),
    )
