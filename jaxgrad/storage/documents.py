"""Records as strict, versioned JSON documents."""

import dataclasses
import json
import typing
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from jaxgrad.records.values import Named, Norms, places_of, to_strict

Document = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class JsonFormat:
    """A stored format whose schema is a record's public fields."""

    name: str  # the value of the key "format"
    noun: str  # what messages call it
    remedy: str  # for text that is something else
    migrations: Sequence[Callable[[Document], Document]] = ()  # the first leads from version 1 to 2

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def dumps(self, record: Any) -> str:
        """The floats that JSON lacks become "NaN", "Infinity" and "-Infinity"."""
        return json.dumps({"format": self.name, "version": self.version} | to_strict(record))

    def loads[Value](self, kind: type[Value], text: str | bytes) -> Value:
        """Reads what `dumps` wrote, in this release or an earlier one."""
        try:
            data = json.loads(text.encode() if isinstance(text, str) else text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"This is not a JSON document ({error}). {self.remedy}") from None
        if not isinstance(data, dict) or data.get("format") != self.name:
            raise ValueError(f"This JSON is not a jaxgrad {self.noun}. {self.remedy}")
        if data.get("version") not in range(1, self.version + 1):
            raise ValueError(
                f"This {self.noun} has format version {data.get('version')}, and this jaxgrad "
                f"reads up to version {self.version}. Upgrade jaxgrad."
            )
        for migrate in self.migrations[int(data["version"]) - 1 :]:
            data = migrate(data)
        try:
            return _convert(data, kind)
        except msgspec.ValidationError as error:
            raise ValueError(f"This {self.noun} is damaged: {error}. {self.remedy}") from None


def _convert[Value](data: Document, kind: type[Value]) -> Value:
    places = places_of(data["layers"]) if isinstance(data.get("layers"), dict) else {}

    def convert(value: Any, wanted: Any) -> Any:
        return msgspec.convert(value, wanted, strict=False, dec_hook=mapping)

    def mapping(wanted: Any, value: Any) -> Named:
        if wanted is not Norms:
            return Named.of(convert(value, dict[str, typing.get_args(wanted)[0]]))
        if len(norms := convert(value, tuple[float, ...])) != len(places):
            raise ValueError(f"Expected {len(places)} norms, got {len(norms)}")
        return Norms(places, norms)

    return convert(data, kind)
