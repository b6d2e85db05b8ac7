"""What a comparison of two runs says, in reading order."""

from collections.abc import Sequence

import numpy as np

from jaxgrad.diagnose.wording import quote
from jaxgrad.optim.observation import StepFlag
from jaxgrad.records.comparison import ComparisonRecord
from jaxgrad.view.outline import FindingText, Outline, TextTable, finding_text
from jaxgrad.view.timeline import Timeline
from jaxgrad.view.words import count, number

_LAYERS_IN_HEADLINE = 2


def comparison_outline(
    found: ComparisonRecord, timelines: Sequence[Timeline], healths: Sequence[str], max_rows: int
) -> Outline:
    """Where the runs part, then the events of `timelines` and the layers that only one has."""
    both, shared = " and ".join(found.names), count(found.shared_steps, "shared step")
    findings, tables = {}, []
    if found.step is not None:
        few = len(found.layers) <= _LAYERS_IN_HEADLINE
        layers = " and ".join(found.layers) if few else count(len(found.layers), "layer")
        where = f", in the {found.quantity}" + (f"s of {layers}" if layers else "")
        verdict, headline = "parted", f"{both} part at step {found.step}{where}"
        findings["Where they part"] = [_parting_text(found, timelines, found.step)]
        tables = [_table(found, timelines, found.step, max_rows)] if found.layers else []
    elif not found.shared_steps:
        verdict, headline = "unknown", f"{both} have no recorded step in common"
    else:
        how = "agree to rounding" if found.identical_before else "differ only as two seeds would"
        verdict, headline = "alike", f"{both} {how} over {shared}"

    facts = {}
    own_layers = found.layers_only_in_a, found.layers_only_in_b
    for timeline, layers in zip(timelines, own_layers, strict=True):
        if timeline.events:
            findings[f"Only in {timeline.name}"] = list(
                map(finding_text, timeline.events[:max_rows])
            )
        if layers:
            facts[f"Layers only in {timeline.name}"] = quote(layers)
    status = " ".join(map(_status, timelines, healths, strict=True))
    return Outline(verdict, headline, status, findings, facts, tables)


def _status(timeline: Timeline, health: str) -> str:
    loss = timeline.report.loss
    ending = "" if loss is None else f", last loss {number(loss)}"
    return f"{timeline.name}: {health}, {count(len(timeline.trace), 'step')}{ending}."


def _parting_text(found: ComparisonRecord, timelines: Sequence[Timeline], step: int) -> FindingText:
    quantity, leader = found.quantity or "loss", next(iter(found.layers), None)
    what = f"{quantity} norm of {leader}" if leader else quantity.replace("gradient", "global norm")
    a, b = (f"{number(_value(t, step, quantity, leader))} in {t.name}" for t in timelines)
    if found.identical_before:
        why = "Until this step, the runs agreed to rounding."
    elif all(step > timeline.trace.steps[0] for timeline in timelines):
        why = "Until this step, they differed only as two seeds would."
    else:
        why = "They differ from their first shared step."
    details = {"Evidence": f"The {what} is {a} and {b}. {why}"}
    details |= {"Layers": quote(found.layers)} if found.layers else {}
    return FindingText(
        f"first difference at step {step}", details, quantity, "parted", step, found.layers
    )


def _table(
    found: ComparisonRecord, timelines: Sequence[Timeline], step: int, max_rows: int
) -> TextTable:
    quantity, rows = found.quantity or "gradient", []
    for name in found.layers[:max_rows]:
        a, b = (_value(timeline, step, quantity, name) for timeline in timelines)
        rows.append(
            [name, number(a), number(b), number(b / a if a and b is not None else None), ""]
        )
    title = f"{quantity.capitalize()} norms at step {step}"
    title += f" ({len(rows)} of {len(found.layers):,})" if len(rows) < len(found.layers) else ""
    return TextTable(title, ["", *found.names, "ratio", ""], rows)


def _value(timeline: Timeline, step: int, quantity: str, layer: str | None) -> float | None:
    place = int(np.searchsorted(timeline.trace.steps, step))
    trace = timeline.trace[place : place + 1]
    if layer is not None:
        return trace.channel(quantity)[0, timeline.names.index(layer)].item()
    if quantity == "loss":
        return trace.losses.item() if trace.has(StepFlag.LOSS).all() else None
    return trace.global_norms.item()
