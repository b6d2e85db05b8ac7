"""What is traced for a GPU or TPU, run on whatever device there is.

The leaves have shapes of their own, or a program that was traced for the CPU would be reused.
"""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxgrad
from tests.reference import assert_matches_numpy


@pytest.fixture(autouse=True)
def accelerator(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


def test_a_pass_over_a_leaf_is_one_reduction():
    """A reduction of constants would be worked out by the compiler, for minutes."""
    tree = {"w": jax.ShapeDtypeStruct((1013, 1019), np.float32)}
    text = jax.jit(jaxgrad.tree_stats).lower(tree).as_text()
    reductions = re.findall(r"stablehlo\.reduce\(.*x1013x1019x.*", text)
    assert len(reductions) == 2  # The second is in the branch for rows that need it.


def test_a_row_long_enough_to_wrap_its_counts_gets_the_same_statistics(monkeypatch):
    monkeypatch.setattr("jaxgrad.measure.sweep.WRAP", 100)
    leaf = np.float32([0, 0, 0, 1, np.nan, np.inf, -np.inf] * 23)
    assert_matches_numpy(jaxgrad.tree_stats({"w": leaf})["w"], leaf)


def test_histograms_that_are_counted_in_copies_match_numpy():
    rng = np.random.default_rng(0)
    leaf = np.float32(rng.standard_cauchy((3, 131, 137)))
    stats = jaxgrad.tree_stats({"w": leaf}, histogram=True, stacked="w")
    for name, row in zip(stats, leaf, strict=True):
        expected = np.histogram(np.abs(row), jaxgrad.HISTOGRAM_EDGES)[0]
        np.testing.assert_array_equal(stats[name].histogram, expected)


def test_a_watcher_inside_another_passes_updates_and_masks_through(one_device):
    params = {"trained": jnp.full((7, 11), 2.0), "fixed": jnp.ones(13)}
    plain = optax.partition({True: optax.sgd(0.5), False: optax.set_to_zero()}, _is_trained)
    tx = jaxgrad.watch(jaxgrad.watch(plain, name="inner"), name="outer")
    updates, state = jax.jit(tx.update)(params, tx.init(params), params)
    np.testing.assert_array_equal(updates["trained"], -1)
    np.testing.assert_array_equal(updates["fixed"], 0)
    assert jaxgrad.report(state, name="outer").global_norm == pytest.approx(2 * 77**0.5)


def _is_trained(params):
    return {name: name == "trained" for name in params}
