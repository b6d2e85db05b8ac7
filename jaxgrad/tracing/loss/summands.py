"""Splits a loss into the terms that it is the sum of."""

from typing import NamedTuple

import numpy as np

from jaxgrad.tracing.loss.anatomy import Anatomy
from jaxgrad.tracing.loss.dataflow import REARRANGING, Node, Operand, Tensor, upstream
from jaxgrad.tracing.loss.sharded import SUMS


class Summand(NamedTuple):
    """One term of the loss."""

    operands: list[Operand]  # where it is added to the others
    maker: Node  # computes it, before it is weighted
    weight: float  # the product of the constants that the user multiplies it by
    layers: frozenset[int]  # the places of those that it depends on; none for a weight penalty
    has_targets: bool

    def regularises(self, terms: list[Summand]) -> bool:
        """It has no data of its own: it reads only what a term with targets has computed."""
        fitted = [other.layers for other in terms if other.has_targets]
        return not self.has_targets and any(self.layers <= layers for layers in fitted)


def summands(anatomy: Anatomy) -> list[Summand]:
    """The terms of the loss. All penalties on weights alone count as one."""
    parts = _split(anatomy, anatomy.loss, [], 1.0)
    penalties = [part for part in parts if not part.layers]
    if not anatomy.layers or len(penalties) < 2:
        return parts
    operands = [operand for penalty in penalties for operand in penalty.operands]
    return [*(part for part in parts if part.layers), penalties[0]._replace(operands=operands)]


def _split(anatomy: Anatomy, tensor: Tensor, site: list[Operand], weight: float) -> list[Summand]:
    maker = tensor.maker
    if maker is None or tensor not in anatomy.live:
        return []
    own = [t for t in maker.inputs if t in anatomy.live]
    others = [t for t in maker.inputs if t not in anatomy.live]
    if maker.name in ("add", "sub") and len(own) == 2:
        # Within an example, `log Z - logit` is one term. Two terms use the model differently.
        if tensor.size == 1 or _layers(anatomy, own[0]) != _layers(anatomy, own[1]):
            sides = [_split(anatomy, own[i], [Operand(maker, i)], weight) for i in range(2)]
            if all(sides):
                return sides[0] + sides[1]
    elif len(own) == 1 and all(t.unarranged().size == 1 for t in others):
        scales = maker.name == "mul" or (maker.name == "div" and maker.inputs[0] is own[0])
        if scales or maker.name in {"add", "sub", "neg", "reduce_sum", *SUMS, *REARRANGING}:
            factor = _literal(others[0]) if maker.name == "mul" else 1.0
            if inner := _split(anatomy, own[0], site, weight * factor):
                return inner
    sources = upstream([tensor])
    joins = (target.reader.output for head in anatomy.heads for target in head.targets)
    return [Summand(site, maker, weight, _layers(anatomy, tensor), not sources.isdisjoint(joins))]


def _layers(anatomy: Anatomy, tensor: Tensor) -> frozenset[int]:
    sources = upstream([tensor], lambda _, source: source in anatomy.live)
    return frozenset(i for i, layer in enumerate(anatomy.layers) if layer.output in sources)


def _literal(tensor: Tensor) -> float:
    constant = tensor.unarranged().constant
    return 1.0 if constant is None else float(np.abs(np.asarray(constant)).item())
