"""The records that diagnosis fills in."""

from typing import Literal

from jaxgrad.records.values import Record

Kind = Literal[
    "nonfinite",
    "vanishing",
    "exploding",
    "spike",
    "no_gradient",
    "dead_units",
    "saturated",
    "update_too_large",
    "update_too_small",
    "update_lost",
    "underflow",
]
Severity = Literal["info", "warning", "critical"]
Health = Literal["unknown", "healthy", "warning", "critical"]


class Finding(Record):
    """One verdict: what went wrong, where, when, the evidence in numbers, and what to do."""

    kind: Kind
    severity: Severity
    layers: tuple[str, ...]  # worst first
    step: int | None
    message: str
    remedy: str


class Flow(Record):
    """How a signal fares through the depth of the model."""

    direction: Literal["backward", "forward"]
    magnitude: float
    efficiency: float
    bottlenecks: tuple[str, ...]
    stages: tuple[str, ...]  # from input to output
    profile: tuple[float, ...]  # the signal's RMS at each stage


class Advice(Record):
    """Settings that the evidence suggests. Each `_evidence` says why, in numbers."""

    clip_norm: float | None
    clip_share: float | None  # of the ring's finite steps that `clip_norm` would clip
    clip_evidence: str
    accumulation_steps: int
    noise_scale: float | None  # in microbatches
    accumulation_evidence: str
    learning_rate: Literal["raise", "keep", "lower"]
    learning_rate_evidence: str
    loss_scale: float | None  # for float16; needs `histogram=True`
    loss_scale_evidence: str
