"""Ten runs written after the rules were first tuned. All labels are model-labelled."""

import flax.linen as nn
import jax.numpy as jnp
import optax

from benchmarks.zoo.cases import TEXT, fault
from benchmarks.zoo.models import CNN, MLP
from benchmarks.zoo.training import Setup

HEALTHY = {
    "rmsprop cnn": Setup(
        CNN(depth=4, activation=nn.gelu), optax.rmsprop(2e-3), batch=16, steps=700
    ),
    "lion transformer": TEXT.but(
        depth=4,
        optimizer=optax.lion(optax.warmup_cosine_decay_schedule(0, 2e-3, 40, 400)),
        steps=400,
    ),
    "narrow net, raw pixels": Setup(MLP(depth=4, width=24), optax.nadam(2e-3), input_factor=16),
}

FAULTY = {
    "transformer without skips": fault(
        "vanishing", "transformer", depth=6, residual=False, norm=False, gain=0.3
    ),
    "transformer, large init": fault("exploding", "transformer", depth=4, norm=False, gain=2.5),
    "embeddings cut off": fault("no_gradient", "transformer", cut_embedding=True),
    "bfloat16 transformer": fault(
        "update_lost", "transformer", param_dtype=jnp.bfloat16, optimizer=optax.adamw(1e-4)
    ),
    "gru at 0.5": fault("update_too_large", "gru", optimizer=optax.adam(0.5)),
    "inputs times 1000": fault("saturated", "deep tanh", input_factor=1e3),
    "clipped to nothing": fault(
        "update_too_small",
        "deep cnn sgd",
        optimizer=optax.chain(optax.clip_by_global_norm(1e-4), optax.sgd(0.02, momentum=0.9)),
    ),
}
