import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxgrad
from tests.helpers import feed, of_norms, vectors
from tests.reference import assert_matches_numpy

pytestmark = pytest.mark.usefixtures("one_device")
approx = pytest.approx
NAN, INF = float("nan"), float("inf")


def test_sees_gradients_before_the_inner_clip_and_updates_after_it():
    inner = optax.chain(optax.clip_by_global_norm(1), optax.sgd(1))
    layer = jaxgrad.report(feed(jaxgrad.watch(inner), of_norms(5), vectors(w=[6, 8]))).layers["w"]
    assert (layer.norm, layer.update_norm, layer.param_norm) == approx((5, 1, 10))
    assert layer.update_ratio == approx(0.1)
    assert_matches_numpy(layer, np.array([3.0, 4.0]))


def test_chain_link_returns_gradients_and_knows_no_update():
    tx, grads = jaxgrad.watch(), vectors(w=[3, 4])
    updates, state = tx.update(grads, tx.init(grads), unknown_extra=1)
    assert updates is grads
    report = jaxgrad.report(state)
    layer = report.layers["w"]
    assert (layer.update_norm, layer.param_norm, layer.update_ratio, report.loss) == (None,) * 4


def test_only_the_leaf_with_the_nan_is_blamed():
    tx = optax.chain(jaxgrad.watch(), optax.clip_by_global_norm(1))
    report = jaxgrad.report(feed(tx, [vectors(a=[1], b=[NAN])]))
    assert report.first_nonfinite.layers == report.problematic_layers == ("b",)
    assert (report.health, report.findings[0].kind) == ("critical", "nonfinite")
    assert report.layers["a"].norm == 1


@pytest.mark.parametrize(
    ("stage", "param", "loss", "grad", "factor"),
    [
        ("parameter", NAN, NAN, NAN, 1),
        ("loss", 1, INF, NAN, 1),
        ("gradient", 1, 1, INF, 1),
        ("update", 1, 1, 1, NAN),
    ],
)
def test_the_earliest_bad_stage_is_named(stage, param, loss, grad, factor):
    tx = jaxgrad.watch(optax.scale(factor))
    state = feed(tx, of_norms(grad), vectors(w=[param, 1]), value=[np.float32(loss)])
    first = jaxgrad.report(state).first_nonfinite
    assert (first.step, first.stage, first.layers) == (0, stage, ("w",))


def test_first_nonfinite_step_outlives_the_ring_with_its_evidence():
    norms = [1, 2, NAN, *[7] * 50, INF, 3]
    state = feed(jaxgrad.watch(history=4), of_norms(*norms), value=np.arange(55, dtype="f4"))
    report = jaxgrad.report(state)
    first = report.first_nonfinite
    assert (first.step, report.nonfinite_steps, report.step) == (2, 2, 55)
    np.testing.assert_allclose([step.global_norm for step in first.history], norms[:3], 1e-6)
    assert [step.loss for step in first.history] == [0, 1, 2]
    assert (first.stats_step, first.stats_before["w"].norm) == (1, approx(2))
    assert [step.step for step in report.history] == [51, 52, 53, 54]
    assert (report.layers["w"].norm, report.layers["w"].nan_count) == (approx(3), 0)


LINK = jaxgrad.watch(history=16)
LINK = LINK._replace(update=jax.jit(LINK.update))


@settings(max_examples=40)
@given(st.lists(st.floats(2**-20, 2**80, width=32) | st.sampled_from([0, NAN, INF]), min_size=1))
def test_ring_and_clip_match_numpy(norms):
    state = LINK.init(of_norms(1)[0])
    for grads in of_norms(*norms):
        _, state = LINK.update(grads, state)
    report, ring = jaxgrad.report(state), np.array(norms[-16:], float)
    np.testing.assert_allclose([step.norms["w"] for step in report.history], ring, 1e-5)
    assert report.nonfinite_steps == np.sum(~np.isfinite(norms))
    finite = ring[np.isfinite(ring)]
    expected = np.percentile(finite, 90) if len(finite) >= 10 else None
    assert report.advice.clip_norm == (expected and approx(expected, rel=1e-5))
    assert jaxgrad.recommended_clip(state) == approx(
        INF if expected is None else expected, rel=1e-4
    )
    assert jaxgrad.Report.from_json(report.to_json()) == report


def test_every_takes_full_statistics_in_one_compiled_program():
    tx, traces = jaxgrad.watch(optax.sgd(1), every=10), []

    @jax.jit
    def step(grads, state):
        traces.append(1)
        return tx.update(grads, state, grads)[1]

    state = tx.init(vectors(w=[1, 1]))
    for grads in of_norms(*range(1, 31)):
        state = step(grads, state)
    report = jaxgrad.report(state)
    assert len(traces) == 1
    assert [record.step for record in report.history if record.full] == [0, 10, 20]
    assert [record.norms["w"] for record in report.history] == approx(list(range(1, 31)))
    assert (report.stats_step, report.layers["w"].max) == (20, approx(21 * 0.8))
    report = jaxgrad.report(step(*of_norms(NAN), step(*of_norms(1), state)))
    assert (report.first_nonfinite.step, report.layers["w"].nan_count) == (31, 2)


def test_state_is_stable_under_scan_donation_and_mixed_dtypes():
    tx = jaxgrad.watch(optax.sgd(0.1), histogram=True, probes=2)
    params, grads = {"w": jnp.ones(3, jnp.bfloat16)}, {"w": jnp.ones(3)}

    def three_steps(state):
        return jax.lax.scan(
            lambda s, _: (tx.update(grads, s, params, value=1)[1], 0), state, length=3
        )

    types = jax.tree.map(jax.typeof, tx.init(params))
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        state, _ = jax.jit(three_steps, donate_argnums=0)(tx.init(params))
    assert jax.tree.map(jax.typeof, state) == types
    assert jaxgrad.report(state).step == 3


@pytest.mark.parametrize("widest", [pytest.param(np.float32, marks=pytest.mark.slow), np.float64])
def test_odd_leaves_with_64_bit_types_enabled(widest):
    tx = jaxgrad.watch(optax.sgd(0.5), every=2, histogram=True)
    with jax.enable_x64():
        params = {"w": jnp.array([3, 4], widest), "z": jnp.array([12j], np.complex64)}
        params |= {"empty": jnp.zeros((0, 2), np.float32), "half": jnp.zeros((2, 2), jnp.float16)}
        step = lambda state, _: (tx.update(params, state, params, value=1.0)[1], 0)  # noqa: E731
        report = jaxgrad.report(jax.lax.scan(step, tx.init(params), length=4)[0])
    assert (report.global_norm, report.layers["z"].update_norm) == approx((13, 6))
    assert (report.layers["empty"].size, report.nonfinite_steps) == (0, 0)


def test_clean_steps_pass_debug_nans_and_updates_stay_differentiable():
    tx, params = jaxgrad.watch(optax.sgd(0.5)), vectors(w=[0, 0])
    with jax.debug_nans():
        state = feed(tx, of_norms(0, 1), params)
    slope = jax.grad(lambda g: tx.update(g, state, params, value=g["w"][0])[0]["w"].sum())(params)
    assert slope["w"].tolist() == [-0.5, -0.5]


def test_optax_tree_tools_see_past_the_watcher():
    tx, params = jaxgrad.watch(optax.adam(0.1), histogram=True, probes=True), vectors(w=[1, 2])
    state = tx.init(params)
    assert optax.tree.get(state, "count") == 0
    mapped = optax.tree.map_params(tx, lambda x: x + 1, state)
    assert optax.tree.get(mapped, "mu")["w"].tolist() == [1, 1]
    assert jaxgrad.report(mapped) == jaxgrad.report(state)


def test_loss_scale_is_divided_out():
    grads = [{"w": jnp.array([3072, 4096], jnp.float16)}]
    for every in (1, 2):
        tx = jaxgrad.watch(histogram=True, every=every)
        report = jaxgrad.report(feed(tx, grads, loss_scale=[1024.0]))
        assert (report.global_norm, report.layers["w"].max) == approx((5, 4))
        bins = np.flatnonzero(report.layers["w"].histogram)
        assert jaxgrad.HISTOGRAM_EDGES[bins + 1].tolist() == [4]


def test_frozen_leaves_stay_out_of_findings_and_advice():
    grads = [vectors(w=[3, 4], fixed=[12], dead=[0], bad=[NAN])] * 20
    report = jaxgrad.report(feed(jaxgrad.watch(frozen=["fixed", "*d"]), grads))
    assert (report.advice.clip_norm, report.findings) == (approx(5), ())
    assert (report.layers["fixed"].norm, report.layers["fixed"].frozen) == (approx(12), True)


def test_several_watchers_are_picked_by_name():
    tx = optax.chain(jaxgrad.watch(name="raw"), optax.scale(2), jaxgrad.watch())
    state = feed(tx, of_norms(*[5] * 10))
    assert jaxgrad.report(state, name="raw").global_norm == approx(5)
    assert jaxgrad.recommended_clip(state, name="watch#1") == approx(10)
    for name in (None, "typo"):
        with pytest.raises(ValueError, match="one of 'raw', 'watch#1'"):
            jaxgrad.report(state, name=name)


def test_vmapped_members_are_picked_by_index():
    tx, grads = jaxgrad.watch(), vectors(w=[[3, 4], [6, 8]])
    state = jax.vmap(tx.init)(grads)
    assert jaxgrad.report(state).health == "unknown"
    _, state = jax.vmap(tx.update)(grads, state)
    assert jaxgrad.report(state, index=1).global_norm == approx(10)
    for index in (None, 2):
        with pytest.raises(ValueError, match="`index=`, one of 0, 1"):
            jaxgrad.report(state, index=index)


W = vectors(w=[1, 1])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: jaxgrad.report(optax.adam(1).init(W)), "no watcher.*jaxgrad.watch"),
        (lambda: jaxgrad.watch(every=0), "`every` must be.*`every=1` or more"),
        (lambda: jaxgrad.watch(history=0), "`history` must be"),
        (lambda: jaxgrad.watch(optax.adam), "Build the optimizer first"),
        (lambda: jaxgrad.watch().init({"n": jnp.arange(3)}), "no floating-point array"),
        (lambda: jaxgrad.watch().init({}), "no floating-point array"),
        (lambda: jaxgrad.watch(frozen="x*").init(W), "matches no leaf.*'w'"),
        (lambda: jaxgrad.watch(order=["params/w"]).init(W), "names none of the watched"),
        (lambda: feed(jaxgrad.watch(), [vectors(v=[1, 1])], W), "Missing: 'w'. Unexpected: 'v'"),
        (lambda: feed(jaxgrad.watch(), [W | {"b": 1.0}], W), "differ in structure.*`init`"),
        (lambda: jaxgrad.watch().update(W, optax.EmptyState()), "jaxgrad.attach"),
        (lambda: jax.jit(jaxgrad.report)(jaxgrad.watch().init(W)), "report on it outside"),
        (lambda: jaxgrad.report(jaxgrad.watch().init(W), activations=W), "activation_stats"),
    ],
)
def test_misuse_names_cause_and_remedy(misuse, message):
    with pytest.raises((ValueError, TypeError), match=message):
        misuse()


def test_a_lone_scalar_has_its_norm_at_any_magnitude():
    tx = jaxgrad.watch(optax.identity())
    state = feed(tx, [{"t": np.float32(size)} for size in (1e-14, 1e25)])
    history = jaxgrad.report(state).history
    assert [step.update_norms["t"] for step in history] == approx([1e-14, 1e25], rel=1e-5, abs=0)


@pytest.mark.parametrize("size", [3, 70_000])
def test_no_tracer_outlives_its_branch(size, one_device):
    tx, params = jaxgrad.watch(optax.adam(0.1), every=2), {"w": jnp.ones(size), "b": jnp.ones(2)}
    with jax.checking_leaks():
        updates, _ = jax.eval_shape(tx.update, params, tx.init(params), params)
    assert updates["w"].shape == (size,)
