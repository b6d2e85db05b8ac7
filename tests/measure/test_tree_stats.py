import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import jaxgrad
from jaxgrad.measure.counts import Counts, add_up
from jaxgrad.measure.stats import measure_norms
from jaxgrad.model.layout import flatten
from tests.reference import assert_matches_numpy

pytestmark = [pytest.mark.usefixtures("strict_promotion", "one_device"), pytest.mark.optimised]

# One tree structure serves every example, so it is compiled once.
SHAPES = {
    "scalar": (),
    "vector": (7,),
    "conv": (3, 3, 64, 40),
    "prime": (20011,),
    "wide": (9, 4099),
}


compiled_stats = jax.jit(jaxgrad.tree_stats)


def check_tree(tree, measure=jaxgrad.tree_stats):
    stats = measure(tree)
    for name, leaf in tree.items():
        assert_matches_numpy(stats[name], leaf)
    return stats


@st.composite
def leaves(draw, shape):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    x = {
        "normal": lambda: rng.standard_normal(shape),
        "offset": lambda: 1 + 1e-4 * rng.standard_normal(shape),
        "mild offset": lambda: 1 + 0.2 * rng.standard_normal(shape),
        "constant": lambda: np.full(shape, -0.1),
        "signs": lambda: 0.3 * rng.choice([-1, 1], shape),
        "sparse": lambda: rng.standard_normal(shape) * (rng.random(shape) < 0.01),
        "heavy tail": lambda: np.clip(rng.standard_cauchy(shape), -1e4, 1e4),
    }
    x = np.array(x[draw(st.sampled_from(sorted(x)))]() * 10.0 ** draw(st.integers(-30, 30)), "f4")
    for odd in draw(st.just(()) | st.lists(st.sampled_from([np.nan, np.inf, -np.inf]), max_size=2)):
        x.flat[rng.integers(x.size)] = odd
    return x


trees = st.fixed_dictionaries({name: leaves(shape) for name, shape in SHAPES.items()})


@settings(max_examples=150)
@given(trees)
@example({name: np.full(shape, -0.1, "f4") for name, shape in SHAPES.items()})
def test_float32_matches_numpy_at_any_magnitude(tree):
    check_tree(tree, compiled_stats)


@settings(max_examples=40)
@given(trees)
def test_accelerator_schedule_matches_numpy(tree):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        # Other names than above, or the program compiled for the CPU would be reused.
        # Short leaves, because the CPU's plain sums drift where an accelerator's add up in a tree.
        check_tree({f"accelerator_{name}": leaf.ravel()[:150] for name, leaf in tree.items()})


def test_every_dtype_and_odd_leaf():
    x = np.random.default_rng(0).standard_normal((150, 130))
    narrow = [jnp.float16, jnp.bfloat16, jnp.float8_e4m3fn, jnp.float8_e5m2]
    tree = {np.dtype(dtype).name: jnp.asarray(x * 0.01, dtype) for dtype in narrow}
    tree |= {
        "complex": jnp.asarray(1e25 * (x[0] + 1j * x[1]), jnp.complex64),
        "empty": jnp.zeros((0, 3)),
        "half_100s": jnp.full(9, 100, jnp.float16),
        "half_nan": jnp.array([1, np.nan, np.inf, 0], jnp.float16),
        "huge": jnp.array([3e20, 4e20]),
        "near_limit": jnp.array([2e38, 2e38, -1e38]),
        "negative_nan": -jnp.array([np.nan, 1.0, 0.0]),
        "python": 2.5,
    }
    stats = check_tree(tree)
    assert stats["huge"].norm == pytest.approx(5e20)
    assert stats["half_100s"].norm == pytest.approx(300)


def test_float64_beside_float32():
    with jax.enable_x64():
        x = np.random.default_rng(0).standard_normal(20000)
        check_tree({"a": x * 1e100, "b": x.astype("f4"), "c": 1 + 1e-9 * x, "d": x[:3] * 1e-100})


@pytest.mark.parametrize(("dtype", "reach"), [("f4", 35), ("f8", 300)])
def test_the_norms_of_updates_at_every_magnitude(dtype, reach):
    sizes = 10.0 ** np.arange(-reach, reach + 1)
    with jax.enable_x64(dtype == "f8"):
        leaves, layout = flatten({"w": (sizes[:, None] * [3, -4]).astype(dtype)}, "w")
        np.testing.assert_allclose(measure_norms([leaves], layout)[0], 5 * sizes, rtol=1e-6)


def test_sums_do_not_drift_on_a_large_leaf():
    x = np.full((4096, 5000), 0.1, np.float32)
    x[::3] *= -1
    check_tree({"x": x})


def test_counts_are_exact_past_32_bits():
    tallies = np.full((1, 5001), 2_000_003, np.int32)
    total = 5001 * 2_000_003
    assert total > 2**33
    assert add_up(jnp.asarray(tallies), (1,), total).exact().tolist() == [total]
    assert Counts.of(np.array([2**40 - 1])).exact().tolist() == [2**40 - 1]


def test_names_are_clean_unique_and_in_natural_order():
    one = np.ones(1, "f4")
    skipped = [None, np.arange(3), np.ones(2, bool), jax.random.key(0), "text", len]
    tree = {"layer_10": one, "layer_2": {"value": one}, "a/b": one, "a": {"b": one}, "z": skipped}
    tree["float0"] = np.zeros(2, jax.dtypes.float0)
    stats = jaxgrad.tree_stats(tree)
    assert stats.names == ("a/b", "a/b#1", "layer_2/value", "layer_10")
    per_leaf = stats.per_leaf()
    assert per_leaf["layer_2"]["value"].norm == 1
    assert per_leaf["z"] == [None] * 6


def test_stacked_leaves_get_a_row_per_layer():
    rng = np.random.default_rng(0)
    tree = {"blocks": {"w": rng.normal(size=(11, 64, 64)), "b": rng.normal(size=(11, 4))}, "c": 1.0}
    stats = jaxgrad.tree_stats(tree, stacked="blocks/*")
    assert stats.names[:11] == tuple(f"blocks/b[{layer}]" for layer in range(11))
    for name, leaf in tree["blocks"].items():
        for layer, values in enumerate(leaf):
            assert_matches_numpy(stats[f"blocks/{name}[{layer}]"], values)
    expected = np.linalg.norm(tree["blocks"]["b"], axis=1)
    np.testing.assert_allclose(stats.per_leaf()["blocks"]["b"].norm, expected, rtol=1e-5)


def test_under_vmap_scan_and_grad():
    x = np.array([[3, 4], [3e20, 4e20], [0, 0]], np.float32)
    expected = [5, 5e20, 0]
    np.testing.assert_allclose(jax.vmap(jaxgrad.tree_stats)({"w": x})["w"].norm, expected, 1e-6)
    _, norms = jax.lax.scan(lambda _, w: (0, jaxgrad.tree_stats({"w": w})["w"].norm), 0, x)
    np.testing.assert_allclose(norms, expected, 1e-6)
    gradient = jax.grad(lambda w: w.sum() + jaxgrad.tree_stats({"w": w}).global_norm)(x[2])
    assert gradient.tolist() == [1, 1]


def test_threshold_flags_are_strict():
    stats = jaxgrad.tree_stats({"low": np.array([1e-8, 1e-8]), "high": np.array([500.0, 200.0])})
    assert stats["low"].is_vanishing(1e-6) and not stats["high"].is_vanishing(1e-6)
    assert stats["high"].is_exploding(100) and not stats["high"].is_exploding(500)
    assert stats["high"].is_exploding(500, on="norm")
    with pytest.raises(ValueError, match="'mean_abs', 'max_abs' or 'norm'"):
        stats["low"].is_vanishing(on="median")


@settings(max_examples=30)
@given(trees)
def test_histogram_counts_finite_nonzero_magnitudes(tree):
    stats = jaxgrad.tree_stats(tree, histogram=True)
    for name, leaf in tree.items():
        magnitudes = np.abs(leaf[np.isfinite(leaf) & (leaf != 0)]).astype(np.float64)
        bins = np.searchsorted(jaxgrad.HISTOGRAM_EDGES, magnitudes) - 1
        expected = np.bincount(bins, minlength=len(jaxgrad.HISTOGRAM_EDGES) - 1)
        np.testing.assert_array_equal(stats[name].histogram, expected)


@pytest.mark.slow
def test_histograms_of_many_leaves_share_their_scratch_memory():
    tree = [np.full((256, 256), 1.5 * 2.0**power, np.float32) for power in range(40)]
    compiled = jax.jit(lambda tree: jaxgrad.tree_stats(tree, histogram=True)).lower(tree).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < sum(leaf.size for leaf in tree) / 2
    for leaf, row in zip(tree, compiled(tree).per_leaf(), strict=True):
        np.testing.assert_array_equal(row.histogram, np.histogram(leaf, jaxgrad.HISTOGRAM_EDGES)[0])


@pytest.mark.parametrize(
    "dtype", [jnp.float32, jnp.bfloat16, pytest.param(jnp.float16, marks=pytest.mark.slow)]
)
def test_no_leaf_is_copied(dtype):
    shapes = [(512, 2048), (2048, 512), (3, 3, 256, 128), (50257, 96), (1009, 4099), (512,)] * 2
    tree = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    memory = jax.jit(jaxgrad.tree_stats).lower(tree).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 0.05 * memory.argument_size_in_bytes


@pytest.mark.parametrize(
    ("options", "tree", "message"),
    [
        ({}, {"steps": np.arange(3)}, "no floating-point array"),
        ({}, {}, "no floating-point array"),
        ({"stacked": "block/*"}, {"blocks": {"w": np.ones((2, 2))}}, "matches no leaf.*'blocks/w'"),
        ({"stacked": "*"}, {"s": 1.0, "w": np.ones(2)}, "'s', a scalar.*'w'"),
    ],
)
def test_misuse_names_the_cause(options, tree, message):
    with pytest.raises(ValueError, match=message):
        jaxgrad.tree_stats(tree, **options)


def test_unknown_name_suggests_near_matches():
    stats = jaxgrad.tree_stats({"low": np.ones(2), "high": np.ones(2)})
    with pytest.raises(KeyError, match="Did you mean 'high'"):
        stats["hihg"]
