"""`tree_stats` and `activation_stats` beside hand-written statistics and one read of the data."""

import functools

import jax
import jax.numpy as jnp

import jaxgrad
from benchmarks import trees
from benchmarks.timing import compile_fresh, hand_written, milliseconds, one_read, race, ratio, show

TREES = {
    "transformer, width 512": lambda: trees.transformer(512, 12),
    "transformer, width 320": lambda: trees.transformer(320, 25),
    "transformer, width 1152": lambda: trees.transformer(1152, 6),
    "transformer, bfloat16": lambda: trees.transformer(512, 12, jnp.bfloat16),
    "transformer, float16": lambda: trees.transformer(512, 12, jnp.float16),
    "transformer, mean 1e4 x std": lambda: jax.tree.map(
        lambda x: x + 1e4, trees.transformer(512, 12)
    ),
    "CNN": trees.cnn,
    "embedding, 50257 x 768": lambda: trees.filled({"tokens": (50257, 768)}),
    "prime sizes": lambda: trees.filled({"a": (1009, 10007), "b": (4099, 4099), "c": (1000003,)}),
    "1,000 small leaves": lambda: trees.many_small(1000),
    "5,000 small leaves": lambda: trees.many_small(5000),
    "two-layer MLP": lambda: trees.filled(
        {"w": (64, 128), "b": (128,), "v": (128, 10), "c": (10,)}
    ),
}
# Compiling hand-written statistics for more leaves takes many minutes.
MOST_HAND_WRITTEN = 1000


def contest(functions, tree, rounds=9):
    compiled = {name: compile_fresh(function, tree) for name, function in functions.items()}
    return compiled, race(
        {name: functools.partial(c.run, tree) for name, c in compiled.items()}, rounds
    )


def kernel():
    rows = []
    for name, build in TREES.items():
        tree = build()
        functions = {"ours": jaxgrad.tree_stats, "read": one_read}
        functions |= {"hand": hand_written} if len(tree) <= MOST_HAND_WRITTEN else {}
        compiled = {name: compile_fresh(function, tree) for name, function in functions.items()}
        calls = {name: functools.partial(c.run, tree) for name, c in compiled.items()}
        times = race(calls | {"eager": functools.partial(jaxgrad.tree_stats, tree)}, 11)
        hand = compiled.get("hand")
        rows.append(
            {
                "Tree": f"{name} ({trees.size(tree)})",
                "Jitted": milliseconds(times["ours"]),
                "Eager": milliseconds(times["eager"]),
                "Faster than hand-written": hand and ratio(times["hand"], times["ours"]),
                "Over one read": ratio(times["ours"], times["read"]),
                "Scratch": f"{compiled['ours'].scratch / sum(x.nbytes for x in tree.values()):.1%}",
                "Compile (hand-written)": f"{compiled['ours'].seconds:.1f} s"
                + (f" ({hand.seconds:.1f} s)" if hand else ""),
            }
        )
    show("tree_stats", rows)


def variants():
    def hand_histograms(tree):
        return hand_written(tree), jax.tree.map(lambda x: jnp.histogram(x, 31)[0], tree)

    def hand_activations(tree):
        def activity(x):
            size = jnp.abs(x)
            dead = size.max((0, 1)) <= 1e-3 * size.mean()
            return (size > 0.99 * size.max()).mean(), dead.mean()

        return hand_written(tree), jax.tree.map(activity, tree)

    flat, stacked = trees.transformer(512, 12), trees.transformer(512, 12, stacked=True)
    activations = trees.filled({f"block_{index}": (16, 128, 1024) for index in range(12)})
    with_histograms = functools.partial(jaxgrad.tree_stats, histogram=True)
    pairs = {
        "histograms": contest({"ours": with_histograms, "peer": hand_histograms}, flat, 5)[1],
        "activation_stats": contest(
            {"ours": jaxgrad.activation_stats, "peer": hand_activations}, activations
        )[1],
    }
    by_layer = jax.jit(functools.partial(jaxgrad.tree_stats, stacked="*"))
    unstacked = jax.jit(jaxgrad.tree_stats)
    pairs["stacked"] = race(
        {"ours": lambda: by_layer(stacked), "peer": lambda: unstacked(flat)}, 21
    )
    peers = ["hand-written and `jnp.histogram`", "hand-written", "the same data unstacked"]
    show("Variants", map(comparison, pairs, peers, pairs.values(), strict=True))


def levanter():
    try:
        from levanter.tracker.histogram import SummaryStats
    except ImportError:
        print("\nLevanter is not installed: `pip install marin-levanter` adds this comparison.")
        return
    rows, tree = [], trees.transformer(512, 12)
    for histogram in (False, True):
        each = functools.partial(SummaryStats.from_array, include_histogram=histogram)
        functions = {
            "ours": functools.partial(jaxgrad.tree_stats, histogram=histogram),
            "peer": lambda tree, each=each: jax.tree.map(each, tree),
        }
        rows.append(comparison(f"histogram={histogram}", "Levanter", contest(functions, tree)[1]))
    show("Beside Levanter's SummaryStats", rows)


def sharded():
    jax.config.update("jax_num_cpu_devices", 4)
    mesh, rows = jax.make_mesh((4,), ("data",), (jax.sharding.AxisType.Auto,)), []
    for name, axis in (("FSDP", 0), ("tensor-parallel", 1)):
        tree = {
            key: jax.device_put(
                x, jax.NamedSharding(mesh, jax.P(*[None] * min(axis, x.ndim - 1), "data"))
            )
            for key, x in trees.transformer(512, 12).items()
        }
        times = contest({"ours": jaxgrad.tree_stats, "peer": hand_written}, tree)[1]
        rows.append(comparison(name, "hand-written", times))
    show("Four simulated devices", rows)


def comparison(work, peer, times):
    ours, theirs = times["ours"], times["peer"]
    return {
        "Work": work,
        "jaxgrad": milliseconds(ours),
        "Peer": peer,
        "Faster by": ratio(theirs, ours),
    }
