"""Recent values on the device, and the clip threshold that they suggest."""

import jax
import jax.numpy as jnp

CLIP_PERCENTILE = 90.0
CLIP_WARM_UP = 10


def ring_percentile(values: jax.Array, usable: jax.Array, percentile: float) -> jax.Array:
    """The percentile of the `usable` finite `values`, by linear interpolation; inf in warm-up."""
    usable &= jnp.isfinite(values)
    count = usable.sum()
    ordered = jnp.sort(jnp.where(usable, values, jnp.finfo(values.dtype).max))
    place = jnp.maximum(count - 1, 0).astype(values.dtype) * (percentile / 100)
    below, above = (ordered[side(place).astype(jnp.int32)] for side in (jnp.floor, jnp.ceil))
    return jnp.where(count >= CLIP_WARM_UP, below + (above - below) * (place % 1), jnp.inf)
