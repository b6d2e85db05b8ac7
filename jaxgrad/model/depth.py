"""Tells from the numbers in names, checked against shapes, which layers follow each other."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxgrad.model.names import NUMBER, common_path, split_layer, split_path
from jaxgrad.model.roles import Module, Weight

# A residual block has up to this many layers in a row. More make a network of its own.
_LONGEST_BLOCK = 3
# A gate splits a layer's output in two, and attention in three.
_SPLITS = (2, 3)


class Block(NamedTuple):
    """The modules at one depth."""

    name: str
    modules: list[Module]


Chain = list[Block]


class _Widths(NamedTuple):
    """What a weight takes and gives. With more than two axes, there are several readings."""

    inputs: frozenset[int]
    outputs: frozenset[int]
    is_convolution: bool

    @property
    def narrows(self) -> bool:
        return max(self.outputs) < max(self.inputs)

    def feeds(self, other: _Widths) -> bool:
        if self.is_convolution and not other.is_convolution:  # flattened on the way
            return any(a and b % a == 0 for a in self.outputs for b in other.inputs)
        return not self.outputs.isdisjoint(other.inputs)


def infer_chains(modules: Sequence[Module]) -> tuple[list[Chain], bool | None]:
    """Sequences of two or more blocks, and whether weights have their outputs last, if known."""
    shown = {w.outputs_last for module in modules for w in module.weights.values()} - {None}
    readings = {last: _Chainer(last).chains(modules) for last in shown or (True, False)}
    links = {last: sum(len(chain) - 1 for chain in found) for last, found in readings.items()}
    best = [last for last in readings if links[last] == max(links.values())]
    found, *others = (readings[last] for last in best)
    outputs_last = best[0] if len(best) == 1 and len(shown) < 2 else None
    found = [chain for chain in found if all(chain in other for other in others)]
    _Chainer(best[0]).attach_ends(found, modules, needs_bias=bool(shown) or outputs_last is None)
    return found, outputs_last


def _families(modules: Sequence[Module], start: int = 0) -> list[Chain]:
    """One sequence per family of names, by the first number after `start` that varies in it."""
    places = [
        [
            (m.name[: n.start()], int(n[0]), m.name[: n.end()])
            for n in NUMBER.finditer(m.name, start)
        ]
        for m in modules
    ]
    numbers: dict[str, set[int]] = {}
    for family, number, _ in itertools.chain.from_iterable(places):
        numbers.setdefault(family, set()).add(number)
    families: dict[str, dict[int, Block]] = {}
    for module, own in zip(modules, places, strict=True):
        # In `MLP_0/Dense_3` that is the second number.
        for family, number, name in own:
            if len(numbers[family]) > 1:
                blocks = families.setdefault(family, {})
                blocks.setdefault(number, Block(name, [])).modules.append(module)
                break
    return [[blocks[number] for number in sorted(blocks)] for blocks in families.values()]


def _stacks(modules: Sequence[Module]) -> list[Chain]:
    """The layers of stacked leaves. Those under one top-level key are one stack."""
    shared = len(common_path([module.name for module in modules]))
    stacks: dict[str, dict[int, Block]] = {}
    for module in modules:
        path, layer = split_layer(module.name)
        if layer is not None:
            separator = re.compile("[/.]").search(path, shared + 1)
            root = path[: separator.start()] if separator else path
            blocks = stacks.setdefault(root, {})
            blocks.setdefault(layer, Block(f"{root}[{layer}]", [])).modules.append(module)
    return [[blocks[layer] for layer in sorted(blocks)] for blocks in stacks.values()]


class _Chainer:
    """Follows widths from layer to layer, for one layout of the weights."""

    def __init__(self, outputs_last: bool | None) -> None:
        self._outputs_last = outputs_last

    def chains(self, modules: Sequence[Module]) -> list[Chain]:
        unstacked = [module for module in modules if split_layer(module.name)[1] is None]
        return [chain for chain in _stacks(modules) if len(chain) > 1] + self._numbered(unstacked)

    def attach_ends(self, chains: list[Chain], modules: Sequence[Module], needs_bias: bool) -> None:
        """Adds a stem or a head that has no number, where nothing else could take its place."""
        placed = {id(module) for chain in chains for block in chain for module in block.modules}
        ends = [
            (self._widths(chain[0].modules), self._widths(chain[-1].modules)) for chain in chains
        ]
        candidates: dict[tuple[int, bool], list[Module | None]] = {}
        for module in modules:
            for layer in [] if id(module) in placed else self._widths([module]):
                slots = [
                    (index, is_head)
                    for index, (first, last) in enumerate(ends)
                    for is_head, fits in enumerate((_links([layer], first), _links(last, [layer])))
                    if fits
                ]
                # Without a bias it may be an embedding table, whose layout is its own.
                certain = len(slots) == 1 and (module.bias is not None or not needs_bias)
                for index, is_head in slots:
                    rivals = candidates.setdefault((index, bool(is_head)), [])
                    rivals.append(module if certain else None)
        for (index, is_head), (module, *rivals) in candidates.items():
            if module and not rivals:
                place = len(chains[index]) if is_head else 0
                chains[index].insert(place, Block(module.name, [module]))

    def _numbered(self, modules: Sequence[Module], start: int = 0) -> list[Chain]:
        found = []
        for family in self._merged(_families(modules, start)):
            for run in itertools.chain.from_iterable(map(self._runs, self._side_by_side(family))):
                if len(run) > 1:
                    found.append([inner for block in run for inner in self._opened(block)])
                else:
                    found += self._numbered(run[0].modules, len(run[0].name))
        return found

    def _merged(self, families: list[Chain]) -> list[Chain]:
        """Joins `up_0`, `up_1` with `down_0`, `down_1`: alone, no layer follows the one before."""
        peers: dict[tuple[str, ...], list[Chain]] = {}
        for index, family in enumerate(families):
            numbers = [NUMBER.findall(block.name)[-1] for block in family]
            is_layers = all(len(self._widths(block.modules)) == 1 for block in family)
            key = (split_path(family[0].name)[0], *numbers) if is_layers else (str(index),)
            peers.setdefault(key, []).append(family)
        merged = []
        for own in peers.values():
            if len(own) > 1 and any(len(self._runs(family)) == len(family) for family in own):
                levels = zip(*own, strict=True)
                own = [[Block(at[0].name, [m for b in at for m in b.modules]) for at in levels]]
            merged += own
        return merged

    def _opened(self, block: Block) -> Chain:
        """The layers of `block` if it is a whole network, or else `block`."""
        inner = self._numbered(block.modules, len(block.name))
        if len(inner) == 1 and len(inner[0]) > _LONGEST_BLOCK:
            inside = sum(len(part.modules) for part in inner[0])
            return inner[0] if inside == len(block.modules) else [block]
        return [block]

    def _side_by_side(self, family: Chain) -> list[Chain]:
        """Splits `fc1_actor`, `fc1_critic`, `fc2_actor`, ... if each ending is a whole network."""
        endings: dict[str, Chain] = {}
        for block in family:
            for module in block.modules:
                ending = module.name[len(block.name) :]
                endings.setdefault(ending, []).append(Block(module.name, [module]))

        def is_network(chain: Chain) -> bool:
            head = self._widths(chain[-1].modules)
            return len(chain) > 1 and any(w.narrows for w in head) and len(self._runs(chain)) == 1

        several = len(endings) > 1 and all(map(is_network, endings.values()))
        return list(endings.values()) if several else [family]

    def _runs(self, family: Chain) -> list[Chain]:
        """`family`, cut wherever a block cannot take the output of the one before."""
        widths = [self._widths(block.modules) for block in family]
        weighted = [index for index, own in enumerate(widths) if own]
        cuts = [0]
        for before, index in itertools.pairwise(weighted):
            first = next(own for own in widths[cuts[-1] :] if own)
            if not _follows(first, widths[before], widths[index], len(weighted) > 2):
                cuts.append(index)
        if cuts == [0] and _are_twins([widths[index] for index in weighted]):
            cuts.append(weighted[len(weighted) // 2])
        return [family[start:end] for start, end in itertools.pairwise([*cuts, len(family)])]

    def _widths(self, modules: Sequence[Module]) -> list[_Widths]:
        weights = (weight for module in modules for weight in module.weights.values())
        return [self._read(weight) for weight in weights if len(weight.shape) > 1]

    def _read(self, weight: Weight) -> _Widths:
        last = self._outputs_last if weight.outputs_last is None else weight.outputs_last
        *rest, inputs, outputs = weight.shape if last else weight.shape[::-1]
        if len(rest) == 1:
            # A 1-D convolution, or a projection to or from attention heads.
            fused = (frozenset({inputs, rest[0], rest[0] * inputs}), {outputs, inputs * outputs})
            return _Widths(fused[0], frozenset(fused[1]), True)
        # A depthwise convolution has one input channel for each output.
        inputs = {inputs, outputs} if inputs == 1 and math.prod(rest) > 1 else {inputs}
        return _Widths(frozenset(inputs), frozenset({outputs}), bool(rest))


def _entries(block: list[_Widths]) -> list[_Widths]:
    """The weights that nothing else in their block can feed."""
    kinds = set(block)
    fed = {b for a in kinds for b in kinds if a.feeds(b) and (a != b or block.count(a) > 1)}
    return list(kinds - fed)


def _links(before: list[_Widths], after: list[_Widths]) -> bool:
    return any(a.feeds(b) for b in _entries(after) or set(after) for a in set(before))


def _follows(first: list[_Widths], before: list[_Widths], after: list[_Widths], many: bool) -> bool:
    """Whether `after` can be the next block of a network that starts with `first`."""
    if _links(before, after):
        return True
    if len(before) > 1 and len(after) > 1:
        # Blocks may take a second input, as in cross-attention. Only a head ends a network.
        return many and not any(a.narrows and not any(map(a.feeds, before)) for a in set(before))
    taken, given = max(before[0].inputs), max(before[0].outputs)
    is_split = any(given == parts * taken for parts in _SPLITS) and taken in after[0].inputs
    rejoins_input = given >= taken and given + max(first[0].inputs) in after[0].inputs
    return before is not first and (is_split or rejoins_input)


def _are_twins(blocks: list[list[_Widths]]) -> bool:
    """Whether these are two networks that differ in their heads alone, and chain by chance."""
    layers = list(itertools.chain.from_iterable(blocks))
    half = len(layers) // 2
    if half < 2 or len(blocks) % 2 or len(layers) % 2:
        return False
    head, other_head = layers[half - 1], layers[-1]
    same_body = layers[: half - 1] == layers[half:-1] and head.inputs == other_head.inputs
    return same_body and head.narrows and head.outputs != other_head.outputs
