"""`report` and `Report`: the front that joins records, diagnosis and views."""

from typing import Any, Self

from jaxgrad.diagnose.thresholds import Thresholds
from jaxgrad.diagnose.verdict import judged_fields
from jaxgrad.measure.noise import NoiseScale
from jaxgrad.records.grouping import group_report
from jaxgrad.records.rows import layer_records
from jaxgrad.records.snapshot import Snapshot
from jaxgrad.records.summary import ReportRecord, measured_fields, report_from_json, report_to_json
from jaxgrad.records.transfer import Index, take_snapshot
from jaxgrad.records.values import to_plain
from jaxgrad.view import text
from jaxgrad.view.outline import report_outline


class Report(ReportRecord):
    """One moment of a run: its statistics and the verdict on them, as frozen plain values."""

    def __repr__(self) -> str:
        return text.outline_text(report_outline(self, text.MAX_ROWS))

    def grouped(self, depth: int = 1) -> Self:
        """The same report with the leaves folded by the first `depth` parts of their names."""
        return group_report(self, depth)

    def to_dict(self) -> dict[str, Any]:
        """The fields as dicts, lists and scalars. A step's norms are lists, ordered as `layers`."""
        return to_plain(self)

    def to_json(self) -> str:
        """Strict JSON that `from_json` reads back equal, NaN and infinities included."""
        return report_to_json(self)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Reads what `to_json` wrote."""
        return report_from_json(cls, text)


def report(
    source: Any,
    *,
    activations: Any = None,
    thresholds: Thresholds | None = None,
    name: str | None = None,
    index: Index = None,
    noise: NoiseScale | None = None,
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

    >>> import jax.numpy as jnp, jaxgrad
    >>> found = report(jaxgrad.tree_stats({"a": jnp.ones(2), "b": jnp.array([jnp.nan])}))
    >>> found.health, found.problematic_layers
    ('critical', ('b',))
    """
    snapshot = take_snapshot(source, activations=activations, noise=noise, name=name, index=index)
    return report_snapshot(snapshot, thresholds)


def report_snapshot(snapshot: Snapshot, thresholds: Thresholds | None = None) -> Report:
    """Diagnoses a moment, whether it comes from the device or from a run file."""
    limits = thresholds or Thresholds()
    return Report(
        layers=layer_records(snapshot, limits.vanishing, limits.exploding),
        **measured_fields(snapshot),
        **judged_fields(snapshot, limits),
    )
