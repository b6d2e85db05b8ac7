"""Tells from names and shapes which rows form one module, and what each is for."""

import functools
import re
from collections.abc import Iterable

STACKED = re.compile(r"([^/]*).*\[([0-9]+)\]", re.DOTALL)
# The part that tells `W1` from `b1`, `wq` from `bq`, or `fc.weight` from `fc.bias`.
_ROLE = re.compile(
    r"(?:^|[._])(?:weights?|kernel|bias(?:es)?|[wb])$|^(?:weight|kernel|bias|[wb])", re.I
)
_SCALE = re.compile(r"scale|gamma|gain|weight|norm$|(?:^|[._])[gw]$", re.I)


@functools.lru_cache(16)
def modules(names: tuple[str, ...]) -> list[list[int]]:
    """For each row, the rows of its module, itself included.

    >>> modules(("W1", "W2", "b1", "b2", "norm/offset", "norm/scale"))
    [[0, 2], [1, 3], [0, 2], [1, 3], [4, 5], [4, 5]]
    """
    stems = [(module_of(name), _ROLE.sub("", _leaf_of(name), 1)) for name in names]
    # Hand-written models keep many layers in one dict; a weight and its bias differ in role alone.
    paired = (
        len(rows) == 2 and bool(stem) for rows, (_, stem) in zip(_group(stems), stems, strict=True)
    )
    return _group(key if pair else key[0] for key, pair in zip(stems, paired, strict=True))


@functools.lru_cache(16)
def biases(names: tuple[str, ...], shapes: tuple[tuple[int, ...], ...]) -> list[bool]:
    """Which rows are named like a bias, or are the vector of an unnamed (weight, bias) pair.

    >>> biases(("0/0", "0/1", "lora/b", "out_b"), ((4, 8), (8,), (2, 8), (8,)))
    [False, True, False, True]
    """

    def is_bias(name: str, shape: tuple[int, ...], module: list[int]) -> bool:
        leaf = _leaf_of(name).lower()
        # One for several attention heads has two axes, but LoRA calls a matrix `b`.
        if "bias" in leaf or len(shape) > 1:
            return "bias" in leaf
        beside_a_weight = len(module) == 2 and any(len(shapes[row]) > 1 for row in module)
        return bool(re.search(r"^b|[._]b$", leaf)) or (leaf.isdigit() and beside_a_weight)

    return list(map(is_bias, names, shapes, modules(names)))


@functools.lru_cache(16)
def norm_scales(names: tuple[str, ...], shapes: tuple[tuple[int, ...], ...]) -> list[int]:
    """The rows that look like the scale of a normalisation layer.

    >>> norm_scales(("dense/weight", "ln_1.bias", "ln_1.weight"), ((4, 4), (4,), (4,)))
    [2]
    """
    vectors = (row for row, shape in enumerate(shapes) if len(shape) == 1)
    return [row for row in vectors if _SCALE.search(_leaf_of(names[row]))]


def module_of(name: str) -> str:
    """The path of the module that owns a row: its name without the last part."""
    stacked = STACKED.fullmatch(name)
    return name.rpartition("/")[0] + (f"[{stacked[2]}]" if stacked else "")


def _leaf_of(name: str) -> str:
    return name.rpartition("/")[2].partition("[")[0]


def _group(keys: Iterable[object]) -> list[list[int]]:
    by_key: dict[object, list[int]] = {}
    owners = [by_key.setdefault(key, []) for key in keys]
    for row, owner in enumerate(owners):
        owner.append(row)
    return owners
