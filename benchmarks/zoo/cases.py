"""The runs that the rules were tuned on. All labels are model-labelled.

A fault names its healthy twin, the change that breaks it, and the kinds that count as its cause.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from benchmarks.zoo.models import CNN, MLP, RNN, LoRA, PixelEmbedding, ResidualNet, Transformer
from benchmarks.zoo.training import ADAM, Setup, cross_entropy


class Fault(NamedTuple):
    kinds: str  # separated by spaces
    twin: str
    changes: dict


def fault(kinds, twin, **changes):
    return Fault(kinds, twin, changes)


def adapters_only(optimizer):
    def labels(params):
        return {name: "train" if name.startswith("lora") else "hold" for name in params}

    return optax.multi_transform({"train": optimizer, "hold": optax.set_to_zero()}, labels)


def summed(logits, labels):
    return cross_entropy(logits, labels) * labels.size


def squared(logits, labels):
    return jnp.square(logits - 8 * jax.nn.one_hot(labels, 10)).mean()


def naive_log(logits, labels):
    return -(jax.nn.one_hot(labels, 10) * jnp.log(jax.nn.softmax(40 * logits))).sum(-1).mean()


def rooted_relu(x):
    return jnp.sqrt((x + jnp.abs(x)) / 2)


def jump_at(step, rate, factor):
    return optax.piecewise_constant_schedule(rate, {step: factor})


SGD = optax.sgd(0.05, momentum=0.9)
TEXT = Setup(Transformer(), optax.adamw(3e-3))

HEALTHY = {
    "mlp": Setup(),
    "mlp sgd": Setup(optimizer=SGD),
    "mlp slow adam": Setup(optimizer=optax.adam(3e-4)),
    "mlp fast adam": Setup(optimizer=optax.adam(2e-2)),
    "deep relu": Setup(MLP(depth=10), optax.sgd(0.02, momentum=0.9)),
    "deep tanh": Setup(MLP(depth=8, activation=nn.tanh, gain=1.0), optax.sgd(0.02, momentum=0.9)),
    "shallow sigmoid": Setup(MLP(depth=2, activation=nn.sigmoid)),
    "no biases": Setup(MLP(depth=6, bias=None)),
    "bias before norm": Setup(MLP(depth=6, batch_norm=True)),
    "dropout, batch of 4": Setup(MLP(dropout=0.2), optax.adam(1e-3), batch=4, steps=1200),
    "zero loss": Setup(batch=32, steps=4000),
    "zero loss sgd": Setup(optimizer=SGD, batch=32, steps=3000),
    "summed loss": Setup(loss=summed),
    "loss times 1e4": Setup(loss_factor=1e4),
    "loss times 1e-4": Setup(loss_factor=1e-4),
    "squared error": Setup(optimizer=optax.sgd(0.01, momentum=0.9), loss=squared),
    "warm-up": Setup(optimizer=optax.adam(optax.linear_schedule(0, 3e-3, 1000))),
    "decay to zero": Setup(optimizer=optax.adam(optax.cosine_decay_schedule(3e-3, 200))),
    "restarts": Setup(optimizer=optax.adam(lambda t: 1.5e-3 * (1 + jnp.cos(t % 120 / 120 * 3.14)))),
    "lion": Setup(optimizer=optax.lion(1e-3)),
    "adafactor": Setup(optimizer=optax.adafactor(2e-2)),
    "muon": Setup(optimizer=optax.contrib.muon(1e-2)),
    "constant clipping": Setup(optimizer=optax.chain(optax.clip_by_global_norm(0.01), ADAM)),
    "accumulation": Setup(optimizer=optax.MultiSteps(ADAM, 4), batch=16, steps=802),
    "bfloat16 compute": Setup(MLP(dtype=jnp.bfloat16)),
    "float16 with loss scale": Setup(
        MLP(dtype=jnp.float16), optax.adam(3e-3, eps=1e-14), loss_factor=1e-6, loss_scale=2.0**24
    ),
    "deep residual": Setup(ResidualNet(depth=16), optax.adam(1e-3)),
    "zero-initialised branches": Setup(ResidualNet(depth=6, branch_gain=0.0, norm=False)),
    "layer scale": Setup(ResidualNet(depth=6, layer_scale=1e-6), optax.sgd(0.1)),
    "lora": Setup(LoRA(), adapters_only(optax.adam(1e-2))),
    "sparse embedding": Setup(PixelEmbedding()),
    "cnn": Setup(CNN()),
    "deep cnn sgd": Setup(CNN(depth=7), optax.sgd(0.02, momentum=0.9)),
    "rnn": Setup(RNN()),
    "long rnn": Setup(RNN(steps=32), optax.adam(2e-3), steps=500),
    "gru": Setup(RNN(gated=True), optax.adam(1e-2)),
    "transformer": TEXT,
    "transformer, small init": TEXT.but(gain=0.14, depth=3),
}

FAULTY = {
    "deep sigmoid": fault("vanishing", "deep relu", activation=nn.sigmoid, gain=1.0),
    "deep relu, small init": fault("vanishing", "deep relu", gain=0.4),
    "deep tanh, small init": fault("vanishing", "deep tanh", gain=0.2),
    "sigmoid cnn": fault("vanishing", "deep cnn sgd", activation=nn.sigmoid, gain=1.0),
    "no biases, tiny init": fault("vanishing", "no biases", gain=0.005),
    "deep relu, large init": fault("exploding", "deep relu", gain=4.0, optimizer=ADAM),
    "large init under sgd": fault("exploding", "deep cnn sgd", gain=4.0),
    "no biases, large init": fault("exploding", "no biases", gain=8.0),
    "unstable rnn": fault("exploding", "long rnn", gain=3.0),
    "residual without norm": fault("exploding", "deep residual", norm=False, branch_gain=3.0),
    "saturated tanh": fault("saturated", "mlp sgd", activation=nn.tanh, gain=12.0),
    "corrupt batch, sgd": fault("spike", "mlp sgd", corrupt=((250, 1e3),)),
    "corrupt batch, adam": fault("spike", "mlp", corrupt=((20, 1e6),), steps=120),
    "early corrupt batch": fault("spike", "cnn", corrupt=((20, 1e6),)),
    "stop_gradient": fault("no_gradient", "mlp", cut_after=2),
    "rounding": fault("no_gradient", "cnn", cut=True),
    "all weights zero": fault("no_gradient", "mlp", gain=0.0),
    "both adapters zero": fault("no_gradient", "lora", down_gain=0.0),
    "negative biases": fault("dead_units", "mlp", bias=-3.0),
    "mostly dead": fault("dead_units", "mlp", bias=(-5.0,) * 61 + (0.0,) * 3),
    "dead filters": fault("dead_units", "cnn", bias=-2.0),
    "adam at 1": fault("update_too_large", "mlp", optimizer=optax.adam(1.0)),
    "adam at 0.1": fault("update_too_large", "cnn", optimizer=optax.adam(0.1)),
    "sgd at 10": fault("update_too_large", "mlp sgd", optimizer=optax.sgd(10.0)),
    "diverging regression": fault(
        "update_too_large exploding", "squared error", optimizer=optax.sgd(1.0, momentum=0.9)
    ),
    "transformer at 0.3": fault("update_too_large", "transformer", optimizer=optax.adamw(0.3)),
    "schedule jumps": fault(
        "update_too_large spike", "mlp", optimizer=optax.adam(jump_at(100, 3e-3, 1e3))
    ),
    "adam at 1e-6": fault("update_too_small", "mlp", optimizer=optax.adam(1e-6)),
    "sgd at 1e-4": fault("update_too_small", "cnn", optimizer=optax.sgd(1e-4)),
    "huge eps": fault("update_too_small", "rnn", optimizer=optax.adam(3e-3, eps=100.0)),
    "transformer at 1e-6": fault("update_too_small", "transformer", optimizer=optax.adamw(1e-6)),
    "bfloat16 parameters": fault(
        "update_lost", "mlp slow adam", param_dtype=jnp.bfloat16, optimizer=optax.adam(1e-4)
    ),
    "float16 without loss scale": fault("underflow", "float16 with loss scale", loss_scale=None),
    "log of zero": fault("nonfinite", "mlp", loss=naive_log),
    "sqrt at zero": fault("nonfinite", "mlp", activation=rooted_relu),
    "nan in the data": fault("nonfinite", "cnn", corrupt=((60, float("nan")),)),
    "adam without eps": fault("nonfinite", "mlp", optimizer=optax.adam(3e-3, eps=0.0)),
}
