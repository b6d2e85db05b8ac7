"""Sharded leaves give global values, and stay where they are."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgrad
from benchmarks.large import transfers
from jaxgrad.records.transfer import take_snapshot
from tests.helpers import vectors
from tests.reference import assert_matches_numpy

# One tree holds every layout: replicated, FSDP, tensor-parallel, both, and awkward sizes.
LAYOUTS = {
    "replicated": ((96, 512), P()),
    "fsdp": ((96, 512), P(("data", "model"))),
    "tensor": ((96, 512), P(None, "model")),
    "both": ((100, 4 * 1259), P("data", "model")),
    "prime": ((8, 4099), P("data")),
    "long": ((4 * 12569,), P(("data", "model"))),
    "conv": ((3, 3, 64, 36), P(None, None, "data", "model")),
    "layers": ((4, 64, 130), P("data", None, "model")),
    "bias": ((512,), P("model")),
    "scale": ((512,), P()),
}


def host_tree():
    rng = np.random.default_rng(0)
    tree = {name: rng.normal(size=shape).astype("f4") for name, (shape, _) in LAYOUTS.items()}
    tree["tensor"] = 1 + 1e-4 * tree["tensor"]
    tree["conv"] = 0.1 * np.sign(tree["conv"])
    tree["long"] *= 1e25
    return tree


def make_mesh(axis_type):
    return jax.make_mesh((2, 2), ("data", "model"), (axis_type,) * 2)


def place(tree, mesh):
    return {k: jax.device_put(v, NamedSharding(mesh, LAYOUTS[k][1])) for k, v in tree.items()}


def assert_rows_match(rows, tree):
    for name, leaf in tree.items():
        if name in rows:
            assert_matches_numpy(rows[name], leaf)
        else:
            for layer, values in enumerate(leaf):
                assert_matches_numpy(rows[f"{name}[{layer}]"], values)


def assert_updates_are_half_the_parameters(state):
    """The sample must take the same coordinates of each tree. The squares of "long" overflow."""
    snapshot = take_snapshot(state)
    growth = snapshot.signals["direction.growth"][np.array(snapshot.leaves.names) != "long"]
    assert growth == pytest.approx(0.5)


@pytest.mark.parametrize(
    "axis_type", [AxisType.Auto, pytest.param(AxisType.Explicit, marks=pytest.mark.slow)]
)
def test_watched_step_on_a_mesh(axis_type):
    tree, traces = host_tree(), []
    sharded = place(tree, make_mesh(axis_type))
    tx = jaxgrad.watch(optax.scale(0.5), stacked="layers", histogram=True)

    @jax.jit
    def step(grads, state):
        traces.append(1)
        return tx.update(grads, state, grads, value=1.0)[1]

    state = step(sharded, step(sharded, tx.init(sharded)))
    assert (len(traces), step._cache_size()) == (1, 1)
    layers = jaxgrad.report(state).layers
    assert_rows_match(layers, tree)
    for layer in layers.values():
        assert (layer.param_norm, 2 * layer.update_norm) == pytest.approx((layer.norm,) * 2, 1e-5)
        assert sum(layer.histogram) == layer.size
    assert_updates_are_half_the_parameters(state)
    smallest_large_leaf = 3 * 3 * 64 * 36
    assert max(transfers(step.lower(sharded, state).compile())) < smallest_large_leaf / 4


def test_eager_statistics_inside_an_explicit_mesh_context():
    mesh, tree = (
        make_mesh(AxisType.Explicit),
        {k: host_tree()[k] for k in ("fsdp", "bias", "scale")},
    )
    with jax.set_mesh(mesh):
        sharded = place(tree, mesh)
        stats = jaxgrad.tree_stats(sharded)
        tx = optax.chain(jaxgrad.watch(), jaxgrad.adaptive_clip())
        state = jax.jit(lambda grads: tx.update(grads, tx.init(grads))[1])(sharded)
        assert jaxgrad.report(state).global_norm == pytest.approx(float(stats.global_norm))
    assert_rows_match(stats, tree)


@pytest.mark.parametrize(
    "axis_type", [AxisType.Auto, pytest.param(AxisType.Explicit, marks=pytest.mark.slow)]
)
def test_shard_map_combines_each_leaf_over_its_own_axes(axis_type):
    mesh = make_mesh(axis_type)
    tree = {k: host_tree()[k] for k in ("replicated", "tensor", "both", "bias", "scale")}
    sharded, tx = place(tree, mesh), jaxgrad.watch(optax.scale(0.5), histogram=True)

    @jax.shard_map(mesh=mesh, in_specs=({k: LAYOUTS[k][1] for k in tree}, P()), out_specs=P())
    def step(grads, state):
        return tx.update(grads, state, grads, value=grads["bias"].mean())[1]

    state = jax.jit(step)(sharded, tx.init(sharded))
    assert_updates_are_half_the_parameters(state)
    report = jaxgrad.report(state)
    assert_rows_match(report.layers, tree)
    assert report.loss == pytest.approx(tree["bias"].mean(), rel=1e-4)


def test_global_norm_of_a_split_and_a_replicated_leaf():
    specs = {"a": P("data"), "b": P()}
    measure = jax.shard_map(
        jaxgrad.tree_stats, mesh=make_mesh(AxisType.Auto), in_specs=(specs,), out_specs=P()
    )
    assert measure(vectors(a=[3, 4], b=[12])).global_norm == pytest.approx(13)


def test_pmap_with_distinct_shards():
    shards, tx = (
        np.random.default_rng(0).normal(size=(4, 50)).astype("f4"),
        jaxgrad.watch(axis_name="i"),
    )
    state = jax.pmap(lambda w: tx.update({"w": w}, tx.init({"w": w}))[1], axis_name="i")(shards)
    assert_matches_numpy(jaxgrad.report(state).layers["w"], shards)
    assert jaxgrad.report(state, index=3) == jaxgrad.report(state)


@pytest.mark.slow
def test_two_processes_give_the_same_report_and_one_records(tmp_path):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    command = [sys.executable, Path(__file__).with_name("distributed_worker.py"), address, tmp_path]
    workers = [
        subprocess.Popen([*command, rank], stdout=subprocess.PIPE, text=True) for rank in "01"
    ]
    try:
        outputs = [worker.communicate(timeout=120)[0].splitlines()[-1] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert outputs[0] == outputs[1]
    assert json.loads(outputs[0])["step"] == 2
    report = jaxgrad.Report.from_json(outputs[0])
    assert_matches_numpy(report.layers["w"], np.arange(40_000.0))
    recorded = {path.stem: jaxgrad.load(path).report() for path in tmp_path.iterdir()}
    assert recorded == {"0": report, "sink-0": report}


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_each_platform_gets_its_own_schedule(platform, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    tx = jaxgrad.watch(optax.adamw(0.1), histogram=True)
    params = {f"{platform}_w": jnp.ones((256, 256), jnp.bfloat16), "b": jnp.ones(3)}
    exported = jax.export.export(jax.jit(tx.update), platforms=[platform])(
        params, tx.init(params), params
    )
    # Only the CPU's schedule deals the blocks of a leaf into three lanes.
    assert bool(re.search(r"x3x\d+xf32", exported.mlir_module())) == (platform == "cpu")
    assert "callback" not in exported.mlir_module()


@pytest.mark.parametrize("sharded", [True, False])
def test_watching_copies_no_leaf(sharded):
    mesh = jax.make_mesh((4 if sharded else 1,), ("data",), (AxisType.Auto,))

    def abstract(shape, dtype, *axes):
        return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, P(*axes)))

    shapes = [(4096, 4096), (4096, 4096), (12, 2048, 2048), (12, 2048, 2048)]
    params = [abstract(shape, np.float32, None, "data") for shape in shapes]
    tx = jaxgrad.watch(optax.identity())
    state = jax.tree.map(lambda x: abstract(x.shape, x.dtype), jax.eval_shape(tx.init, params))
    compiled = jax.jit(lambda *args: tx.update(*args)[1]).lower(params, state, params).compile()
    memory = compiled.memory_analysis()
    assert memory.temp_size_in_bytes < 0.03 * memory.argument_size_in_bytes
