"""Folds the layers of a report into blocks."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jaxgrad.model.names import natural_key
from jaxgrad.records.rows import LayerRecord, StatsRecord, StepRecord, derive_layers
from jaxgrad.records.summary import ReportRecord, pooled_moments
from jaxgrad.records.values import Named, Norms, places_of


def name_parts(name: str) -> tuple[list[str], str]:
    """The parts of `name`, each with the slash or dot before it, and the index of a stacked row.

    >>> name_parts("encoder.layer/w[3]")
    (['encoder', '.layer', '/w'], '[3]')
    """
    path, index = re.fullmatch(r"(.*?)(\[[0-9]+\])?", name, re.DOTALL).groups("")  # pyright: ignore
    return re.split(r"(?<=[^/.])(?=[/.])", path), index


def block_of(name: str, depth: int) -> str:
    """The first `depth` parts of `name`. A stacked row keeps its index: `blocks[3]`."""
    parts, index = name_parts(name)
    return "".join(parts[:depth]) + index


def group_report[AnyReport: ReportRecord](report: AnyReport, depth: int) -> AnyReport:
    """`report` with a row per block. The verdicts stay those reached on single leaves."""
    if not isinstance(depth, int) or depth < 1:
        raise ValueError(
            f"`depth` counts the parts of a name to keep: pass 1 or more, not {depth!r}."
        )
    if not report.layers:
        return report
    block = {name: block_of(name, depth) for name in report.layers}
    names = tuple(sorted(set(block.values()), key=natural_key))
    places = places_of(names)
    owners = np.array([places[name] for name in block.values()])
    order = np.argsort(owners, kind="stable")
    starts = np.searchsorted(owners[order], np.arange(len(names)))

    def members(rows: Named) -> list[list[Any]]:
        return [part.tolist() for part in np.split(np.array(rows.as_list())[order], starts[1:])]

    def rename(layers: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(block.get(name, name) for name in layers))

    def fold_step(step: StepRecord) -> StepRecord:
        folded = {
            field: Norms(places, _norms(np.array(norms.as_list())[order], starts))
            for field, norms in vars(step).items()
            if isinstance(norms, Norms)
        }
        return dataclasses.replace(step, **folded)

    first = report.first_nonfinite
    if first is not None:
        before = first.stats_before
        if before is not None:
            before = Named(places, [StatsRecord(**_pool(rows)) for rows in members(before)])
        history = tuple(map(fold_step, first.history))
        first = dataclasses.replace(
            first, layers=rename(first.layers), history=history, stats_before=before
        )
    pooled = list(map(_pool_layers, members(report.layers)))
    columns: dict[str, Any] = {field: [row[field] for row in pooled] for field in pooled[0]}
    columns = {k: v if any(x is not None for x in v) else None for k, v in columns.items()}
    return dataclasses.replace(
        report,
        layers=derive_layers(names, columns),
        history=tuple(map(fold_step, report.history)),
        first_nonfinite=first,
        findings=tuple(dataclasses.replace(f, layers=rename(f.layers)) for f in report.findings),
        problematic_layers=rename(report.problematic_layers),
    )


def _norms(norms: Any, starts: Sequence[int] | np.ndarray = (0,)) -> np.ndarray:
    return np.sqrt(np.add.reduceat(np.square(norms), starts))


def _fold(rows: Sequence[StatsRecord], field: str, combine: Callable[[list[Any]], Any]) -> Any:
    values = [getattr(row, field) for row in rows]
    return None if values[0] is None else np.asarray(combine(values)).tolist()


def _pool(rows: Sequence[StatsRecord]) -> dict[str, Any]:
    # An empty leaf's zeros are placeholders, and must not become the block's minimum.
    rows = [row for row in rows if row.size] or rows
    sizes = [row.size for row in rows]
    norm = _norms([row.norm for row in rows]).item()

    def average(values: list[float]) -> float:
        return pooled_moments(sizes, values, values)[0]

    def spread(stds: list[float]) -> float:
        return pooled_moments(sizes, [row.mean for row in rows], stds)[1] ** 0.5

    combine = {"std": spread, "max_abs": np.max, "max": np.max, "min": np.min}
    combine |= dict.fromkeys(("mean", "mean_abs", "zero_fraction"), average)
    combine |= dict.fromkeys(("size", "nan_count", "inf_count"), sum)
    pooled = {field: _fold(rows, field, how) for field, how in combine.items()}
    return pooled | {"norm": norm, "rms": norm / max(sum(sizes), 1) ** 0.5}


def _pool_layers(rows: Sequence[LayerRecord]) -> dict[str, Any]:
    combine = dict.fromkeys(("update_norm", "param_norm"), lambda norms: _norms(norms)[0])
    combine |= {"is_vanishing": all, "is_exploding": any, "frozen": all}
    pooled = _pool(rows) | {field: _fold(rows, field, how) for field, how in combine.items()}
    histogram = _fold(rows, "histogram", lambda counts: np.sum(counts, axis=0))
    # A block lies where its first layer does.
    first = min(rows, key=lambda row: math.inf if row.depth is None else row.depth)
    place = {field: getattr(first, field) for field in ("role", "module", "stage")}
    place = dict.fromkeys(place) if rows[1:] else place
    place |= {"branch": first.branch, "depth": first.depth}
    return pooled | place | {"histogram": histogram and tuple(histogram)}
