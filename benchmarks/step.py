"""What watching adds to a whole AdamW step of a transformer, in time and in compile time."""

import functools

import equinox as eqx
import flax.linen as nn
import jax
import numpy as np
import optax
from flax import nnx
from flax.training.train_state import TrainState

import jaxgrad
from benchmarks.timing import compile_fresh, hand_written, milliseconds, overhead, race, ratio, show
from jaxgrad.cli.transformer import init_params, next_byte_loss, text_batches

ADAMW = optax.adamw(3e-4)
TOKENS = next(text_batches(4, 64))
ROUND = 10  # steps, so that each round includes those on which the watcher does more
ROUNDS = 14


def plain_step(tx, extra, gradient=None):
    def step(params, state, tokens):
        loss, grads, *probes = (gradient or jax.value_and_grad(next_byte_loss))(params, tokens)
        updates, state = tx.update(grads, state, params, value=loss)
        return optax.apply_updates(params, updates), state, extra(grads), probes

    return step


def looping(step, *carry, tokens=TOKENS):
    """A call that feeds each step's results to the next, as donation requires."""
    carry = list(jax.tree.map(lambda x: x.copy(), carry))

    def call():
        results = step(*carry, tokens)
        carry[:] = results[: len(carry)]
        return results

    return call


def in_jax(params, tx, extra, tokens=TOKENS):
    step = jax.jit(plain_step(tx, extra), donate_argnums=(0, 1))
    return looping(step, params, tx.init(params), tokens=tokens)


def in_linen(params, tx, extra):
    class Model(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            return next_byte_loss(self.param("net", lambda key: params), tokens)

    def step(state, tokens):
        grads = jax.grad(lambda p: Model().apply({"params": p}, tokens))(state.params)
        return state.apply_gradients(grads=grads), extra(grads)

    state = TrainState.create(apply_fn=None, params={"net": params}, tx=tx).replace(
        step=np.int32(0)
    )
    return looping(jax.jit(step, donate_argnums=0), state)


def in_nnx(params, tx, extra):
    class Model(nnx.Module):
        def __init__(self):
            self.net = nnx.data(jax.tree.map(lambda x: nnx.Param(x.copy()), params))

    @nnx.jit
    def step(model, optimizer):
        loss, grads = nnx.value_and_grad(lambda m: next_byte_loss(nnx.pure(m.net), TOKENS))(model)
        optimizer.update(model, grads, value=loss)
        return loss, extra(nnx.pure(grads))

    model = Model()
    return functools.partial(step, model, nnx.Optimizer(model, tx, wrt=nnx.Param))


def in_equinox(params, tx, extra):
    class Model(eqx.Module):
        net: dict

    @eqx.filter_jit(donate="all")
    def step(model, state, tokens):
        loss, grads = eqx.filter_value_and_grad(lambda m: next_byte_loss(m.net, tokens))(model)
        updates, state = tx.update(grads, state, model, value=loss)
        return eqx.apply_updates(model, updates), state, extra(grads)

    return looping(step, Model(params), tx.init(Model(params)))


def nothing(grads):
    return None


CONTENDERS = {
    "plain": (ADAMW, nothing),
    "plain again": (ADAMW, nothing),
    "hand-written": (ADAMW, hand_written),
    "`watch`": (jaxgrad.watch(ADAMW), nothing),
    "`every=10`": (jaxgrad.watch(ADAMW, every=10), nothing),
}


def beside_plain(times, steps=1):
    """The plain step's time and what each other contender adds, for rounds of `steps`."""
    plain = times["plain"]
    added = {label: overhead(each, plain) for label, each in times.items() if label != "plain"}
    return {"Plain step": milliseconds(plain / steps), **added}


def watched():
    params, rows = init_params(256, 4, 64), []
    trainers = {"JAX": in_jax, "Linen": in_linen, "NNX": in_nnx, "Equinox": in_equinox}
    for name, trainer in trainers.items():
        steps = {label: trainer(params, *contender) for label, contender in CONTENDERS.items()}
        calls = {label: functools.partial(repeat, step, ROUND) for label, step in steps.items()}
        times = race(calls, ROUNDS, lead_in=False)
        rows.append({"Trainer": name, **beside_plain(times, ROUND)})
    show("A watched step", rows)


def by_batch():
    """Watching costs the same at any batch size, and the step does not."""
    params, rows = init_params(256, 4, 64), []
    for size in (4, 16, 32):
        tokens = next(text_batches(size, 64))
        labels = ("plain", "plain again", "`watch`")
        times = race({k: in_jax(params, *CONTENDERS[k], tokens) for k in labels}, 140, False)
        rows.append({"Tokens": 64 * size, **beside_plain(times)})
    show("A watched step, by batch size", rows)


def repeat(call, times):
    for _ in range(times):
        jax.block_until_ready(call())


def compiling():
    params, seconds = init_params(128, 25, 64), {}
    for _ in range(3):
        for label, (tx, extra) in CONTENDERS.items():
            if label != "plain again":
                compiled = compile_fresh(plain_step(tx, extra), params, tx.init(params), TOKENS)
                seconds.setdefault(label, []).append(compiled.seconds)
    plain = np.array(seconds.pop("plain"))
    added = {label: np.array(times) - plain for label, times in seconds.items()}
    cells = {k: f"+{np.median(v):.1f} s ({v.min():.1f} to {v.max():.1f})" for k, v in added.items()}
    cells["`watch` over hand-written"] = ratio(added["`watch`"], added["hand-written"])
    show("Compile time, 306 leaves", [{"Plain step": f"{np.median(plain):.1f} s", **cells}])


def probes():
    params = init_params(256, 4, 64)
    probed = functools.partial(next_byte_loss, after_block=jaxgrad.probe)
    gradients = {"plain": None, "probed": jaxgrad.value_and_grad(probed)}
    steps = {
        k: jax.jit(plain_step(ADAMW, nothing, g), donate_argnums=(0, 1))
        for k, g in gradients.items()
    }
    times = race({k: looping(step, params, ADAMW.init(params)) for k, step in steps.items()}, 100)
    row = {
        "Plain step": milliseconds(times["plain"]),
        "A probe after each block": overhead(times["probed"], times["plain"]),
    }
    show("Probes", [row])
