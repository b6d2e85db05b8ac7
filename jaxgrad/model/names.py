"""Readable, unique names for the leaves of a pytree, and globs over them."""

import difflib
import fnmatch
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import jax

PyTree = Any
Globs = str | Sequence[str] | None

NUMBER = re.compile(r"[0-9]+")

_STACKED_ROW = re.compile(r"(.*)\[([0-9]+)\]", re.DOTALL)
_LAST_PART = re.compile(r"(?:(.*)[/.])?(.*)", re.DOTALL)
_FLAX_BOXES = {"AxisMetadata", "Variable"}
_CHOICES_SHOWN = 12


def leaf_names(tree: PyTree) -> list[str]:
    """Names every leaf of `tree`, in flattening order.

    >>> leaf_names({"encoder": {"layers": [1.0, 2.0]}})
    ['encoder/layers/0', 'encoder/layers/1']
    """
    return make_unique("/".join(path) or "root" for path in _paths(tree))


def make_unique(names: Iterable[str]) -> list[str]:
    """Marks repeats: `h`, `h#1`, `h#2`."""
    names = list(names)
    taken = set(names)
    repeats: dict[str, int] = {}
    unique = []
    for name in names:
        if name in repeats:
            while f"{name}#{repeats[name]}" in taken:
                repeats[name] += 1
            name = f"{name}#{repeats[name]}"
            taken.add(name)
        else:
            repeats[name] = 1
        unique.append(name)
    return unique


def natural_key(name: str) -> list[int | str]:
    """A sort key that puts `layer_2` before `layer_10`."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def split_layer(row: str) -> tuple[str, int | None]:
    """The leaf that a row belongs to, and its layer if the leaf is stacked.

    >>> split_layer("blocks/kernel[3]"), split_layer("head/kernel")
    (('blocks/kernel', 3), ('head/kernel', None))
    """
    stacked = _STACKED_ROW.fullmatch(row)
    return (stacked[1], int(stacked[2])) if stacked else (row, None)


def split_path(name: str) -> tuple[str, str]:
    """The parent of `name`, and its last part.

    >>> split_path("encoder/fc.weight")
    ('encoder/fc', 'weight')
    """
    parts = _LAST_PART.fullmatch(name)
    return (parts[1] or "", parts[2]) if parts else ("", name)


def common_start(names: Sequence[str]) -> str:
    """The characters that all `names` start with."""
    columns = itertools.takewhile(lambda column: len({*column}) == 1, zip(*names, strict=False))
    return "".join(column[0] for column in columns)


def common_path(names: Sequence[str]) -> str:
    """The deepest parent of all `names`."""
    return split_path(common_start(names))[0]


def select(globs: Globs, names: Sequence[str], option: str) -> set[str]:
    """The names that `globs` match. A glob that matches nothing is an error naming `option`."""
    selected: set[str] = set()
    for glob in as_globs(globs):
        # Brackets in a name mark a stacked row, so they are not a character class.
        pattern = re.compile(fnmatch.translate(glob.replace("[", "[[]")))
        matches = {name for name in names if pattern.match(name)}
        if not matches:
            raise ValueError(
                f"`{option}={glob!r}` matches no leaf. A glob must match a whole name, as "
                f"'*kernel' or 'blocks/*' do. The names are: {list_choices(names, near=glob)}."
            )
        selected |= matches
    return selected


def as_globs(globs: Globs) -> tuple[str, ...]:
    """One glob, several or none, as a tuple."""
    return (globs,) if isinstance(globs, str) else tuple(globs or ())


def list_choices(names: Sequence[str], near: str = "") -> str:
    """Quotes `names` for an error message; of a long list, those most like `near`."""
    shown = names
    if len(names) > _CHOICES_SHOWN:
        close = difflib.get_close_matches(near, names, _CHOICES_SHOWN, cutoff=0.2)
        shown = close or names[:_CHOICES_SHOWN]
    rest = f" and {len(names) - len(shown)} more" if len(shown) < len(names) else ""
    return ", ".join(map(repr, shown)) + rest


def unknown_name(name: object, names: Sequence[str]) -> KeyError:
    """The error for looking up a layer that does not exist."""
    close = difflib.get_close_matches(str(name), names, n=5)
    hint = f"Did you mean {list_choices(close)}?" if close else ""
    hint = hint or f"Use one of {list_choices(names, near=str(name))}."
    return KeyError(f"No layer is named {name!r}. {hint}")


def _paths(tree: PyTree) -> list[list[str]]:
    paths = []
    for keys, node in jax.tree.leaves_with_path(tree, is_leaf=_is_flax_box):
        path = [_key_text(key) for key in keys]
        if _is_flax_box(node):
            for content in jax.tree.leaves(node, is_leaf=lambda child, box=node: child is not box):
                paths += [path + inner for inner in _paths(content)]
        else:
            paths.append(path)
    return paths


def _is_flax_box(node: object) -> bool:
    # Recognised by name, so that Flax need not be imported.
    return any(
        base.__name__ in _FLAX_BOXES and base.__module__.startswith("flax.")
        for base in type(node).__mro__
    )


def _key_text(key: Any) -> str:
    if isinstance(getattr(key, "key", None), tuple):
        return "/".join(map(str, key.key))
    return jax.tree_util.keystr((key,), simple=True)
