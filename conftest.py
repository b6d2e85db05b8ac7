"""Settings shared by the tests and the doctests."""

import gc
import os

import jax
import pytest
from hypothesis import HealthCheck, settings

jax.config.update("jax_platforms", os.environ.get("JAX_PLATFORMS", "cpu"))
jax.config.update("jax_num_cpu_devices", 4)

# Most of the suite's time goes to tracing and compiling programs that then run once.
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(100_000)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def shared_compilations(tmp_path_factory, worker_id):
    """Many tests build the same program, in either worker."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder if worker_id == "master" else folder.parent
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(autouse=True, scope="module")
def quick_compilation(request):
    """Unoptimised code compiles fast. It adds in another order, so tests of accuracy opt out."""
    optimised = request.node.get_closest_marker("optimised") is not None
    jax.config.update("jax_disable_most_optimizations", not optimised)
