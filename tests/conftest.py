import jax
import pytest


@pytest.fixture
def one_device():
    """The suite simulates four devices. On a mesh of one, the kernel takes its usual shortcuts."""
    mesh = jax.make_mesh((1,), ("only",), (jax.sharding.AxisType.Auto,), devices=jax.devices()[:1])
    with jax.set_mesh(mesh):
        yield


@pytest.fixture
def strict_promotion():
    """A silent upcast or broadcast would corrupt a statistic. Flax and optax need the defaults."""
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield
