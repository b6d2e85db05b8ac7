"""What the rows of a run are, as masks. It reads shapes and `ParamInfo`, and never a name."""

import functools
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxgrad.model.info import ParamInfo, Stage, chains
from jaxgrad.records.snapshot import Leaves

NO_ROW = -1
STACK_AXES = 3  # A leaf with this many may be a stack of matrices: layers, heads or experts.


class Structure(NamedTuple):
    """Each array has an entry per row."""

    trained: np.ndarray  # meant to train
    matrices: np.ndarray  # trained, with two or more axes, and no bias or scale
    weights: np.ndarray  # the rows to judge a model by: its matrices, or all if it has none
    biases: np.ndarray
    scales: np.ndarray  # may be the scale of a normalisation layer
    bias_of: np.ndarray  # the row that is added to this weight's output, or `NO_ROW`
    modules: np.ndarray  # a number that the rows of one layer share
    ends: np.ndarray  # [2, rows]: the lengths of the first axis and the last
    outputs: np.ndarray  # the most output units that any reading of the layout gives
    layers: np.ndarray  # how many a weight stands for: more than one if it is a stack of squares
    chains: list[list[Stage]]
    branches: np.ndarray  # [chains, rows]: which rows lie on each chain
    first: np.ndarray  # in the first stage of a chain
    last: np.ndarray  # in the last stage of a chain
    output: int | None  # the likeliest output layer

    @property
    def head(self) -> int | None:
        """The output layer of a model that has others."""
        return self.output if self.matrices.sum() > 1 else None

    @property
    def is_layered(self) -> bool:
        """Whether its matrices are known to feed each other, unlike a statistical model's."""
        return bool(self.chains or (self.bias_of != NO_ROW).sum() > 1 or (self.layers > 1).any())

    @property
    def is_free(self) -> bool:
        """Whether its parameters stand side by side, with no hidden units that could be lost."""
        return self.head is None or not self.is_layered

    @property
    def output_bias(self) -> int | None:
        """The one row whose gradient is that of the output, and has passed through no weight."""
        row = NO_ROW if self.output is None else int(self.bias_of[self.output])
        return None if row == NO_ROW else row

    def module_rows(self, rows: np.ndarray) -> np.ndarray:
        """The mask of the rows that share a module with the masked `rows`."""
        return np.isin(self.modules, self.modules[rows])

    def of_bias(self, values: np.ndarray) -> np.ndarray:
        """For each weight, the entry of `values` for its own bias. NaN if it has none."""
        return np.where(self.bias_of == NO_ROW, np.nan, values[self.bias_of])


@functools.lru_cache(16)
def structure_of(leaves: Leaves) -> Structure:
    """The masks for `leaves`, which stay the same for a whole run."""
    infos, shapes = leaves.infos, leaves.shapes
    roles = np.array([info.role or "" for info in infos], str)
    axes = np.array([len(shape) for shape in shapes], int)
    ends = np.array([(s[0], s[-1]) if s else (1, 1) for s in shapes], int).reshape(-1, 2).T
    trained = ~np.array(leaves.frozen, bool) & (leaves.sizes > 0)
    biases = roles == "bias"
    matrices = trained & (axes > 1) & np.isin(roles, ["weight", "embedding"])
    labels = [f"{row}" if i.module is None else f"/{i.module}" for row, i in enumerate(infos)]
    modules = np.unique(np.array(labels, str), return_inverse=True)[1]
    bias_in = np.full(len(infos), NO_ROW)
    bias_in[modules[biases & trained]] = np.flatnonzero(biases & trained)
    bias_of = np.where(matrices, bias_in[modules], NO_ROW)
    found, rows = chains(infos), np.arange(len(infos))

    def within(stages: Iterable[Stage]) -> np.ndarray:
        return np.isin(rows, [row for stage in stages for row in stage.rows])

    last = within(chain[-1] for chain in found)
    return Structure(
        trained=trained,
        matrices=matrices,
        # Vectors mislead: some have no gradient by symmetry.
        weights=matrices if matrices.any() else trained,
        biases=biases,
        scales=(roles == "scale") | ((roles == "") & (axes > 0)),
        bias_of=bias_of,
        modules=modules,
        ends=ends,
        outputs=np.array(list(map(_most_outputs, infos, shapes, strict=True)), int),
        layers=matrices
        * np.array([s[0] if len(s) == STACK_AXES and s[1] == s[2] else 1 for s in shapes], int),
        chains=found,
        branches=np.array(list(map(within, found)), bool).reshape(len(found), len(rows)),
        first=within(chain[0] for chain in found),
        last=last,
        output=_output(leaves, matrices, last, bias_of),
    )


def _output(
    leaves: Leaves, matrices: np.ndarray, last: np.ndarray, bias_of: np.ndarray
) -> int | None:
    """The smallest weight at the end of a chain, or else one whose outputs fit no other weight."""
    if not matrices.any():
        return None
    shapes, sizes = leaves.shapes, leaves.sizes
    rows = np.flatnonzero(matrices & last if (matrices & last).any() else matrices)[::-1]
    guess = int(rows[sizes[rows].argmin()])
    if leaves.described or bias_of[guess] == NO_ROW:
        return guess
    # A head with a name of its own is left out of a numbered chain, or put before it.
    widths = np.where(bias_of == NO_ROW, 0, sizes[bias_of])
    # An embedding table shares the vocabulary with the head, but it has no bias.
    users = Counter(n for row in np.flatnonzero(widths) for n in set(shapes[row]))
    unused = np.array([len(s) == 2 and users[n] == 1 for s, n in zip(shapes, widths, strict=True)])
    unused |= widths == 1  # No hidden layer is as narrow, though the input may be.
    # A wide layer before a reshape into channels feeds no matrix either.
    is_narrow = (widths < widths[guess]) | (len(shapes[guess]) == 2)
    heads = np.flatnonzero(unused & (widths > 0) & is_narrow)
    return guess if unused[guess] or not len(heads) else int(heads[sizes[heads].argmin()])


def _most_outputs(info: ParamInfo, shape: tuple[int, ...]) -> int:
    if len(shape) == STACK_AXES:
        return max(shape[:2]) * shape[2]
    return (
        max(shape[:1] + shape[-1:], default=1)
        if info.output_axis is None
        else shape[info.output_axis]
    )
