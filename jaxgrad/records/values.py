"""The base of the public records: frozen, equal by value even with NaN, and fit for JSON."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, dataclass_transform

import msgspec
import numpy as np

from jaxgrad.model.names import unknown_name


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Record:
    """Makes a subclass a frozen dataclass in which NaN equals NaN."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, kw_only=True)(cls)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and to_strict(self) == to_strict(other)

    def __hash__(self) -> int:
        return hash(frozenset(item for item in vars(self).items() if isinstance(item[1], str)))


class Named[Value](Mapping[str, Value]):
    """A read-only mapping by layer name. An unknown name raises `KeyError` with near matches.

    Many share one `places` dict, so a ring of a thousand leaves costs no dict per step.
    """

    def __init__(self, places: dict[str, int], values: Sequence[Value] | np.ndarray) -> None:
        self._places, self._values = places, values

    @classmethod
    def of(cls, items: Mapping[str, Value]) -> Named[Value]:
        return cls(places_of(items), tuple(items.values()))

    def __getitem__(self, name: str) -> Value:
        if name not in self._places:
            raise unknown_name(name, list(self._places))
        value: Any = self._values[self._places[name]]
        return value.item() if isinstance(value, np.generic) else value

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def get(self, key: str, default: Any = None) -> Any:  # pyright: ignore
        # Spares the search for near matches.
        return self[key] if key in self._places else default

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return repr(dict(self))

    def as_list(self) -> list[Value]:
        """The values, in the order of the names."""
        return self._values.tolist() if isinstance(self._values, np.ndarray) else list(self._values)


class Norms(Named[float]):
    """One norm per layer. In JSON it is a list, in the order of the report's `layers`."""


def places_of(names: Sequence[str] | Mapping[str, Any]) -> dict[str, int]:
    """Each name's place, for `Named`."""
    return {name: place for place, name in enumerate(names)}


def to_plain(value: Any, constant: Callable[[str], Any] = float) -> Any:
    """`value` as dicts, lists and scalars. `constant` gets "NaN", "Infinity" and "-Infinity"."""
    return json.loads(
        json.dumps(msgspec.to_builtins(value, enc_hook=_plain)), parse_constant=constant
    )


def to_strict(value: Any) -> Any:
    """`to_plain`, with the floats that JSON lacks as those strings."""
    return to_plain(value, str)


def _plain(value: Any) -> Any:
    if isinstance(value, Norms):
        return value.as_list()
    return dict(value) if isinstance(value, Mapping) else value.tolist()
