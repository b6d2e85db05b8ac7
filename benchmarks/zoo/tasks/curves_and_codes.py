"""Interpolated curves, a decoded code, a pruned net, offline docking, spins and ratings."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.neural_network import MLPClassifier

from benchmarks.zoo.tasks import parts
from benchmarks.zoo.tasks.parts import forward, layers, normal
from benchmarks.zoo.trainer import Task


def _matrices(key, shapes, gain):
    """LeCun's initialisation from a single draw, which compiles faster than one for each."""
    ends = np.cumsum([rows * columns for rows, columns in shapes.values()])
    draws = jnp.split(jax.random.normal(key, (ends[-1],)), ends[:-1])
    pairs = zip(shapes.items(), draws, strict=True)
    return {name: gain * shape[0] ** -0.5 * draw.reshape(shape) for (name, shape), draw in pairs}


def _init_process(key, s):
    embed, attend, decode = jax.random.split(key, 3)
    shapes = {"wq": (16, 16), "wk": (16, 16), "wv": (17, 16), "wo": (16, 16)}
    return {
        "position_mlp": layers(embed, (1, 16, 16), s.gain, s.gain),
        "cross_attn": _matrices(attend, shapes, s.gain),
        "ln_in": {"gamma": jnp.ones(16), "beta": jnp.zeros(16)},
        "ln_out": {"gamma": jnp.ones(16), "beta": jnp.zeros(16)},
        "decoder": layers(decode, (16, 24, 1), s.gain, s.gain),
    }


def _interpolation_error(params, key, curves, noise, s):
    """Six queries attend to twelve known points of a curve, as in an attentive neural process."""
    draws = jax.random.normal(key, (curves, 40))
    x, waves = 2 * jax.lax.erf(draws[:, :18, None] / 2**0.5), draws[:, None, 18:22]
    basis = jnp.sin(x * np.array([0.8, 0.8, 1.6, 1.6]) + np.arange(4) * 1.57)
    y = 0.7 * jnp.sum(waves * basis, 2) + noise * draws[:, 22:]
    h = jax.nn.standardize(forward(params["position_mlp"], x, "gelu"))
    h = params["ln_in"]["gamma"] * h + params["ln_in"]["beta"]
    w, known, asked = params["cross_attn"], h[:, :12], h[:, 12:]
    values = jnp.concatenate([known, y[:, :12, None]], 2) @ w["wv"]
    mixed = jax.nn.softmax(asked @ w["wq"] @ (known @ w["wk"]).mT / 4) @ values
    mixed = jnp.where(s.detached, jax.lax.stop_gradient(mixed), mixed)
    h = jax.nn.standardize(asked + mixed @ w["wo"])
    h = params["ln_out"]["gamma"] * h + params["ln_out"]["beta"]
    return jnp.mean((forward(params["decoder"], h, "gelu")[..., 0] - y[:, 12:]) ** 2)


curve_process = Task(
    _init_process,
    lambda params, key, step, s: s.loss_scale * _interpolation_error(params, key, 8, s.noise, s),
    lambda params, s: jnp.sqrt(_interpolation_error(params, jax.random.key(99), 128, 0.0, s)),
    goal=0.4,
    harm=0.15,
    settings={"gain": 1.0, "noise": 0.0, "loss_scale": 1.0, "detached": 0.0},
    group="cross_attn",
)


def _init_decoder(key, s):
    def cell(key):
        made = _matrices(key, {"W_xh": (2, 16), "W_hh": (16, 16)}, s.gain)
        return {
            "W_xh": jnp.where(s.alike, 0.1, made["W_xh"]),
            "W_hh": jnp.where(s.alike, 0.01, s.recurrent_gain * made["W_hh"]),
            "b_h": jnp.full(16, s.bias, "f4"),
        }

    ahead, back, out = jax.random.split(key, 3)
    readout = layers(out, (32, 16, 1), s.gain, s.gain, s.alike)
    return {"rnn_fwd": cell(ahead), "rnn_bwd": cell(back), "readout": readout}


def _decode(params, key, blocks, noise):
    """A two-way Elman network reads a rate-1/2 convolutional code after a Gaussian channel."""
    draws = jax.random.normal(key, (12, blocks, 3))
    bits = jnp.sign(draws[..., 0])
    past = jnp.pad(bits, ((1, 0), (0, 0)), constant_values=1)[:-1]
    received = jnp.stack([bits, bits * past], 2) + noise * draws[..., 1:]

    def read(cell, reverse):
        def step(h, drive):
            return (jax.nn.relu(drive + h @ cell["W_hh"]),) * 2

        drives = received @ cell["W_xh"] + cell["b_h"]
        return jax.lax.scan(step, jnp.zeros((blocks, 16)), drives, reverse=reverse)[1]

    states = jnp.concatenate([read(params["rnn_fwd"], False), read(params["rnn_bwd"], True)], 2)
    return forward(params["readout"], states, "relu")[..., 0], bits


def _decoding_loss(params, key, step, s):
    logits, bits = _decode(params, key, 12, s.noise)
    return optax.sigmoid_binary_cross_entropy(logits, (1 + (1 - s.smoothing) * bits) / 2).mean()


def _bit_error_rate(params, s):
    """Reading the uncoded bit alone errs 7.7% of the time, so the goal needs the parity."""
    logits, bits = _decode(params, jax.random.key(99), 512, 0.7)
    return jnp.mean(1 - jnp.sign(logits) * bits) / 2


channel_decoder = Task(
    _init_decoder,
    _decoding_loss,
    _bit_error_rate,
    goal=0.04,
    harm=0.025,
    settings={"gain": 1.0, "recurrent_gain": 0.7, "bias": 0.0, "alike": 0.0}
    | {"noise": 0.7, "smoothing": 0.0},
    group="readout",
)


@functools.cache
def _dense_layers():
    model = MLPClassifier((48, 32), learning_rate_init=0.01, random_state=0)
    model.fit(*(column[: parts.TRAINING_IMAGES] for column in parts.digits()))
    return list(zip(model.coefs_, model.intercepts_, strict=True))


def _kept(index, s):
    """Magnitude pruning, layer by layer. The small last layer loses half as large a share."""
    size = np.abs(_dense_layers()[index][0])
    ranks = size.ravel().argsort().argsort().reshape(size.shape) / size.size
    return ranks >= s.sparsity * (0.5 if index == 2 else 1)


def _init_pruned(key, s):
    return {
        f"fc{i + 1}": {"weight": jnp.asarray(w * _kept(i, s), s.dtype), "bias": b.astype(s.dtype)}
        for i, (w, b) in enumerate(_dense_layers())
    }


def _pruned_logits(params, x, s):
    for i, layer in enumerate([params["fc1"], params["fc2"], params["fc3"]]):
        x = (jax.nn.relu(x) if i else x) @ (layer["weight"] * _kept(i, s)) + layer["bias"]
    return x


def _pruned_loss(params, key, step, s):
    images, labels = parts.digit_batch(key, 32)
    targets = optax.smooth_labels(jax.nn.one_hot(labels, 10), s.smoothing)
    return optax.softmax_cross_entropy(_pruned_logits(params, images, s), targets).mean()


def _pruned_nats(params, s):
    images, labels = parts.held_out_digits()
    return parts.cross_entropy(_pruned_logits(params, images, s), labels)


pruned_classifier = Task(
    _init_pruned,
    _pruned_loss,
    _pruned_nats,
    goal=0.3,
    harm=0.25,
    settings={"rate": 1e-3, "sparsity": 0.85, "smoothing": 0.0, "dtype": "float32"},
    group="fc1",
)


def _init_docking(key, s):
    widths = {"actor": (2, 24, 1), "qf": (3, 32, 32, 1), "vf": (2, 32, 1)}
    params = {
        name: layers(jax.random.fold_in(key, index), sizes, s.gain, 1.0)
        for index, (name, sizes) in enumerate(widths.items())
    }
    return params | {"actor": jax.tree.map(lambda w: s.actor_gain * w, params["actor"])}


def _drift(state, thrust):
    """A craft's next position and speed, and the cost of being away from the dock."""
    speed = 0.8 * state[:, 1:] + 0.4 * thrust
    position = state[:, :1] + 0.4 * speed
    return jnp.concatenate([position, speed], 1), jnp.abs(position) + 0.05 * thrust**2


def _docking_loss(params, key, target, s):
    """Implicit Q-learning: values by expectile regression, the policy by weighted imitation."""
    log = np.random.default_rng(3).uniform(-1, 1, (2000, 3)).astype("f4") * np.float32([2, 1.5, 1])
    rows = jnp.asarray(log)[jax.random.randint(key, (48,), 0, len(log))]
    state, thrust = rows[:, :2], rows[:, 2:]
    after, cost = _drift(state, thrust)
    advantage = forward(target, rows, "relu") - forward(params["vf"], state, "relu")
    wanted = jax.lax.stop_gradient(0.8 * forward(params["vf"], after, "relu") - cost)
    weights = jax.lax.stop_gradient(jnp.minimum(jnp.exp(s.beta * advantage), 100))
    return jnp.mean(
        jnp.abs(s.expectile - (advantage < 0)) * advantage**2
        + (forward(params["qf"], rows, "relu") - wanted) ** 2
        + weights * (jnp.tanh(forward(params["actor"], state)) - thrust) ** 2
    )


def _docking_cost(params, s):
    def step(state, _):
        return _drift(state, jnp.tanh(forward(params["actor"], state)))

    return jax.lax.scan(step, normal(4, 64, 2) * np.float32([1, 0.5]), length=15)[1].mean()


offline_docking = Task(
    _init_docking,
    _docking_loss,
    _docking_cost,
    goal=0.32,
    harm=0.15,
    settings={"rate": 1e-3, "gain": 1.0, "actor_gain": 1.0}
    | {"beta": 5.0, "expectile": 0.7, "polyak": 0.05},
    group="actor",
    remember=lambda params, key, s: params["qf"],
    advance=lambda params, key, old, step, s: optax.incremental_update(params["qf"], old, s.polyak),
)

_SPINS = np.array([*itertools.product((-1, 1), repeat=7)], "f4")
_COUPLINGS, _SEEN = np.triu(0.7 * normal(7, 7, 7), 1), np.tri(7, k=-1, dtype="f4")


def _init_sampler(key, s):
    policy = layers(key, (14, 24, 24, 1), s.gain, s.gain, s.alike)
    policy["layer_1"]["bias"] += jnp.where(np.arange(24) < s.biased_units, -6.0, 0.0)
    return {"forward_policy": policy, "logZ": jnp.zeros(())}


def _spin_logits(params, spins, sites):
    seen = spins[:, None] * jnp.asarray(_SEEN)[sites]
    place = jnp.broadcast_to(jnp.eye(7)[sites], seen.shape)
    return forward(params["forward_policy"], jnp.concatenate([seen, place], 2), "relu")[..., 0]


def _log_chance_and_reward(params, spins):
    log_chance = jax.nn.log_sigmoid(spins * _spin_logits(params, spins, np.arange(7))).sum(1)
    return log_chance, jnp.sum(spins @ _COUPLINGS * spins, 1)


def _trajectory_balance(params, key, step, s):
    """A GFlowNet sets the spins of a glass one by one, and now and then at random to explore."""
    draws = jax.random.uniform(key, (7, 16))

    def place(site, spins):
        up = jax.nn.sigmoid(_spin_logits(params, spins, site[None])[:, 0])
        return spins.at[:, site].set(jnp.where(draws[site] < up + s.explore * (0.5 - up), 1, -1))

    spins = jax.lax.stop_gradient(jax.lax.fori_loop(0, 7, place, jnp.zeros((16, 7))))
    log_chance, log_reward = _log_chance_and_reward(params, spins)
    return jnp.mean((params["logZ"] + log_chance - log_reward) ** 2)


def _exact_divergence(params, s):
    log_chance, log_reward = _log_chance_and_reward(params, _SPINS)
    return optax.kl_divergence(log_chance, jax.nn.softmax(log_reward))


spin_sampler = Task(
    _init_sampler,
    _trajectory_balance,
    _exact_divergence,
    goal=0.15,
    harm=0.25,
    settings={"gain": 1.0, "alike": 0.0, "biased_units": 0.0, "explore": 0.05, "group_rate": 10.0},
    group="logZ",
)

_TRAITS, _TASTE = normal(11, 1400, 8), normal(12, 8)
_LIKING = _TRAITS @ _TASTE + np.random.default_rng(13).logistic(size=1400)
_STARS, _CUTS = np.digitize(_LIKING, [-3.5, -1.5, 0.5, 3.0]), np.arange(-1.5, 2, dtype="f4")


def _init_ratings(key, s):
    return {"coef": s.scale * jax.random.normal(key, (8,)), "cuts": s.spacing * _CUTS}


def _rating_nats(params, rows):
    """Proportional-odds regression of ratings from one to five stars."""
    below = jax.nn.sigmoid(params["cuts"] - (_TRAITS[rows] @ params["coef"])[:, None])
    chances = jnp.diff(below, axis=1, prepend=0.0, append=1.0)
    return -jnp.log(jnp.take_along_axis(chances, _STARS[rows, None], 1)[:, 0])


def _rating_loss(params, key, step, s):
    chosen = jax.random.uniform(key, (400,)) < s.share
    return s.loss_scale * jnp.mean(_rating_nats(params, slice(400)), where=chosen)


star_ratings = Task(
    _init_ratings,
    _rating_loss,
    lambda params, s: _rating_nats(params, slice(400, None)).mean(),
    goal=1.12,
    harm=0.15,
    settings={"rate": 0.03, "scale": 0.01, "spacing": 1.0, "share": 1.0, "loss_scale": 1.0},
    group="coef",
)
