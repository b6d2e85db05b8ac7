import jax
import pytest


@pytest.fixture
def strict_promotion():
    """A silent upcast or broadcast would corrupt a statistic. Flax and optax need the defaults."""
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield
