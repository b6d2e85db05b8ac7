"""What a rule is, and what it returns."""

import dataclasses
from collections.abc import Callable, Mapping

from jaxgrad.diagnose.facts import RunFacts
from jaxgrad.records.verdicts import Kind


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What a rule measured.

    Attributes:
        layers: The layers to blame, worst first.
        values: The numbers. They fill the message, and become `Finding.evidence`.
        words: Text that fills the message and the remedy.
        step: When it began. By default, the latest step.
        harmless: The run shows that it did no harm.
        fatal: The run cannot go on.
        kind: Replaces the rule's, where one measurement has two readings.
    """

    layers: tuple[str, ...] = ()
    values: Mapping[str, float] = dataclasses.field(default_factory=dict)
    words: Mapping[str, str] = dataclasses.field(default_factory=dict)
    step: int | None = None
    harmless: bool = False
    fatal: bool = False
    kind: Kind | None = None


@dataclasses.dataclass(frozen=True)
class Rule:
    """A check with its words. `message` and `remedy` are format strings over its `Evidence`.

    Most rules are asked only about a run that has finite gradients of something that trains. An
    `inferred` rule goes by the damage, and yields to any that has measured a fault of its kind, or
    one that the run began with.
    """

    id: str
    kind: Kind
    check: Callable[[RunFacts], Evidence | None]
    message: str
    remedy: str
    needs_gradients: bool = True
    inferred: bool = False
