"""Gradient trees shaped like those of real models."""

import jax
import jax.numpy as jnp
import numpy as np


def filled(shapes, dtype=jnp.float32):
    rng = np.random.default_rng(0)
    return {
        k: jnp.asarray(rng.standard_normal(shape, np.float32), dtype) for k, shape in shapes.items()
    }


def transformer(width, depth, dtype=jnp.float32, stacked=False):
    """Blocks of four matrices and eight vectors."""
    block = {"qkv": (width, 3 * width), "out": (width, width)}
    block |= {"up": (width, 4 * width), "down": (4 * width, width)}
    block |= {f"{name}_bias": shape[1:] for name, shape in block.items()}
    block |= {f"norm_{index}": (width,) for index in range(4)}
    if stacked:
        return filled({f"blocks/{name}": (depth, *shape) for name, shape in block.items()}, dtype)
    return filled(
        {f"block_{i}/{k}": shape for i in range(depth) for k, shape in block.items()}, dtype
    )


def cnn():
    widths = [3] + [24] * 4 + [48] * 4 + [96] * 8 + [192] * 12 + [384] * 4
    shapes = {f"conv_{i}/kernel": (3, 3, *widths[i : i + 2]) for i in range(len(widths) - 1)}
    return filled(shapes | {f"conv_{i}/bias": (width,) for i, width in enumerate(widths[1:])})


def many_small(count):
    kinds = [(32, 32), (32,), (32, 64), (64,)]
    return filled({f"layer_{index // 4}/p{index % 4}": kinds[index % 4] for index in range(count)})


def size(tree):
    leaves = jax.tree.leaves(tree)
    return f"{len(leaves)} leaves, {sum(leaf.size for leaf in leaves) / 1e6:.3g}M"
