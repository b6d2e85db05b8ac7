"""Sorts rows into stages from input to output, by `order` or by the numbers in their names."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxgrad.diagnose.modules import STACKED, module_of

_NUMBER = re.compile(r"[0-9]+")


class Stage(NamedTuple):
    """The rows at one depth."""

    name: str
    rows: list[int]


@functools.lru_cache(16)
def chains(names: tuple[str, ...], ranks: tuple[int, ...] | None = None) -> list[list[Stage]]:
    """Sequences of two or more stages whose order is known, longest first.

    Names give one chain per family, such as `encoder/layer_#` and `decoder/layer_#`: nothing says
    how families, or layers with no number, follow each other. Ranks give a single chain.

    >>> [stage.name for stage in chains(("block_10/w", "block_2/b", "block_2/w", "head/w"))[0]]
    ['block_2', 'block_10']
    """
    families = _families(names)
    if ranks is not None and max(ranks, default=-1) >= 0:
        families = [_by_rank(names, ranks, families)]
    return sorted((chain for chain in families if len(chain) > 1), key=len, reverse=True)


def _families(names: Sequence[str]) -> list[list[Stage]]:
    places = [_places(name) for name in names]
    numbers: dict[str, set[int]] = {}
    for family, number, _ in (place for own in places for place in own):
        numbers.setdefault(family, set()).add(number)
    families: dict[str, dict[int, Stage]] = {}
    for row, own in enumerate(places):
        # The first number that varies: in `MLP_0/Dense_3` that is the second.
        for family, number, stage in own:
            if len(numbers[family]) > 1:
                families.setdefault(family, {}).setdefault(number, Stage(stage, [])).rows.append(
                    row
                )
                break
    return [[stages[number] for number in sorted(stages)] for stages in families.values()]


def _places(name: str) -> list[tuple[str, int, str]]:
    """The (family, number, stage name) that each number in `name` could stand for."""
    if stacked := STACKED.fullmatch(name):
        return [(f"{stacked[1]}[", int(stacked[2]), f"{stacked[1]}[{stacked[2]}]")]
    return [(name[: n.start()], int(n[0]), name[: n.end()]) for n in _NUMBER.finditer(name)]


def _by_rank(
    names: Sequence[str], ranks: Sequence[int], families: list[list[Stage]]
) -> list[Stage]:
    stage_of = {row: stage.name for chain in families for stage in chain for row in stage.rows}
    stages: dict[str, Stage] = {}
    # The sort is stable, so the layers of a stacked leaf keep their order.
    for row in sorted((row for row, rank in enumerate(ranks) if rank >= 0), key=ranks.__getitem__):
        name = stage_of.get(row) or module_of(names[row]) or names[row]
        stages.setdefault(name, Stage(name, [])).rows.append(row)
    return list(stages.values())
