"""Many small arrays as two, because every array of a state costs time on every step.

`jit` spends about 10 microseconds on each one, and `nnx.jit` about 40.
"""

import math
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Tree = TypeVar("Tree")


class Bundle(NamedTuple):
    """The leaves of a pytree, flattened and joined in order."""

    bundled_integers: jax.Array  # int32: bools, and uint32 by its bits
    bundled_floats: jax.Array


def bundle(tree: Any, dtype: Any) -> Bundle:
    """Joins the leaves of `tree`, none of whose floats is wider than `dtype`."""
    leaves = [jnp.ravel(leaf) for leaf in jax.tree.leaves(tree)]
    return Bundle(
        jnp.concatenate([x.astype(np.int32) for x in leaves if x.dtype.kind != "f"]),
        jnp.concatenate([x.astype(dtype) for x in leaves if x.dtype.kind == "f"]),
    )


def unbundle(bundled: Bundle, like: Tree) -> Tree:
    """The inverse of `bundle`, on the device or the host. `like` gives the shapes and dtypes."""
    offsets = [0, 0]

    def take(leaf: jax.ShapeDtypeStruct) -> jax.Array:
        side = int(leaf.dtype.kind == "f")
        start = offsets[side]
        offsets[side] += math.prod(leaf.shape)
        return bundled[side][start : offsets[side]].reshape(leaf.shape).astype(leaf.dtype)

    return jax.tree.map(take, like)
