"""A spot detector, taxi fares, a fine-tune, self-play, a GFlowNet and a drug's kinetics."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.zoo.tasks.parts import digit_batch, forward, held_out_digits, layers, normal
from benchmarks.zoo.trainer import Task


def _dense(key, shapes, gain=1.0, alike=0.0):
    keys = jax.random.split(key, len(shapes))
    return {
        name: layers(k, shape, 1.0, gain, alike)["layer_0"]
        for k, (name, shape) in zip(keys, shapes.items(), strict=True)
    }


def _apply(layer, x):
    return x @ layer["kernel"] + layer["bias"]


@functools.cache
def _micrographs():
    """Windows of 6 by 6 around nine cells of 4 by 4, each cell's presence, and its spot's box."""
    rng = np.random.default_rng(0)
    present, boxes = rng.random((1200, 9)) < 0.25, rng.uniform(-1, 1, (1200, 9, 3))
    corners = np.array([*itertools.product((0, 4, 8), repeat=2)])
    offsets = np.mgrid[:14, :14].reshape(2, -1).T - (corners + 2.5 + boxes[..., :2])[:, :, None]
    spots = np.exp(-(offsets**2).sum(3) / (2 * (1 + 0.3 * boxes[..., 2:]) ** 2))
    images = (present[..., None] * spots).sum(1).reshape(-1, 14, 14)
    images += 0.05 * normal(1, 1200, 14, 14)
    windows = np.stack([images[:, r : r + 6, c : c + 6].reshape(-1, 36) for r, c in corners], 1)
    return tuple(x.astype("f4") for x in (2 * windows, present, boxes))


def _init_spots(key, s):
    params = _dense(key, {"stem": (36, 24), "neck1": (24, 24), "neck2": (24, 16)}, s.gain)
    params |= _dense(jax.random.fold_in(key, 9), {"cls_head": (16, 1), "box_head": (16, 3)}, 0.3)
    params["neck1"]["bias"] += s.bias * (np.arange(24) < s.biased)
    params["cls_head"]["bias"] += s.prior
    return params


def _detect(params, x):
    for name in ("stem", "neck1", "neck2"):
        x = jax.nn.relu(_apply(params[name], x))
    return _apply(params["cls_head"], x)[..., 0], _apply(params["box_head"], x)


def _spot_loss(params, key, step, s):
    rows = jax.random.randint(key, (6,), 0, 1000)
    windows, present, boxes = (jnp.asarray(x)[rows] for x in _micrographs())
    logits, guesses = _detect(params, windows)
    boxes += s.jitter * jax.random.normal(jax.random.fold_in(key, 1), boxes.shape)
    misplaced = present * optax.huber_loss(guesses, boxes, delta=0.5).sum(2)
    total = jnp.sum(optax.sigmoid_focal_loss(logits, present) + s.box_weight * misplaced)
    return total / jnp.maximum(present.sum(), s.least_count)


def _missed_spots(params, s):
    """One minus F1, where a hit needs the centre and the size both close."""
    windows, present, boxes = (x[1000:] for x in _micrographs())
    logits, guesses = _detect(params, windows)
    hits = present * (logits > 0) * (jnp.abs(guesses - boxes).max(2) < 0.4)
    return 1 - 2 * hits.sum() / (present.sum() + jnp.sum(logits > 0))


spot_detector = Task(
    _init_spots,
    _spot_loss,
    _missed_spots,
    goal=0.2,
    harm=0.15,
    settings={"gain": 1.4, "bias": 0.0, "biased": 24.0, "prior": -2.0}
    | {"jitter": 0.0, "box_weight": 1.0, "least_count": 1.0},
    group="stem",
)

# Columns: the two ends of a trip, its hour, and the number of passengers, all standardised.
_TRIPS = normal(2, 2400, 6)
_MILES = np.hypot(*(_TRIPS[:, :2] - _TRIPS[:, 2:4]).T)
_FARES = 3 + _MILES * (4 + 2 * np.exp(-(_TRIPS[:, 4] ** 2))) + 0.5 * normal(3, 2400)


def _init_fares(key, s):
    params = {}
    for n, shape in enumerate(itertools.pairwise((6, 32, 32, 1)), 1):
        draw = jax.random.normal(jax.random.fold_in(key, n), shape)
        params[f"W{n}"], params[f"b{n}"] = s.std * jnp.where(s.alike, 1, draw), jnp.zeros(shape[1])
    return params


def _fare_error(params, rows, kept, s):
    """The fares are left in dollars, as a beginner leaves them."""
    x = jax.nn.relu(jnp.asarray(_TRIPS)[rows] @ params["W1"] + params["b1"])
    x = kept * jax.nn.relu(x @ params["W2"] + params["b2"])
    return (x @ params["W3"] + params["b3"])[:, 0] - jnp.asarray(_FARES)[rows]


def _fare_loss(params, key, step, s):
    rows = (32 * step + np.arange(32)) % 2000
    kept = (jax.random.uniform(key, (32, 32)) >= s.dropout) / (1 - s.dropout)
    errors = _fare_error(params, rows, kept, s) + jnp.where(rows == s.blank_row, jnp.nan, 0)
    return s.loss_scale * jnp.mean(jnp.where(s.absolute, jnp.abs(errors), errors**2))


taxi_fares = Task(
    _init_fares,
    _fare_loss,
    lambda params, s: jnp.sqrt(jnp.mean(_fare_error(params, np.arange(2000, 2400), 1, s) ** 2)),
    goal=1.6,
    harm=0.8,
    settings={"std": 0.1, "alike": 0.0, "dropout": 0.0, "blank_row": -1.0}
    | {"loss_scale": 1.0, "absolute": 0.0},
    group="W1",
)


def _read(params, images):
    x = _apply(params["embed"], images)
    for name in ("block_a", "block_b"):
        x += forward(params[name], jax.nn.standardize(x), "gelu")
    return _apply(params["classifier"], jax.nn.standardize(x) * params["norm_scale"])


def _reading_loss(params, images, labels, smoothing=0.0):
    targets = optax.smooth_labels(jax.nn.one_hot(labels, 10), smoothing)
    return optax.softmax_cross_entropy(_read(params, images), targets).mean()


def _pretrain_reader():
    key, tx = jax.random.key(0), optax.adamw(3e-3)
    params = _dense(key, {"embed": (64, 20), "classifier": (20, 10)}) | {"norm_scale": jnp.ones(20)}
    for n, name in enumerate(("block_a", "block_b")):
        params[name] = layers(jax.random.key(n + 1), (20, 24, 20))

    def step(number, carry):
        grads = jax.grad(_reading_loss)(carry[0], *digit_batch(jax.random.fold_in(key, number), 32))
        updates, state = tx.update(grads, carry[1], carry[0])
        return optax.apply_updates(carry[0], updates), state

    return jax.lax.fori_loop(0, 600, step, (params, tx.init(params)))[0]


# Compiled apart, so that the runs share one pre-training.
_upright_reader = functools.cache(lambda: jax.jit(_pretrain_reader).lower().compile()())


def _init_reader(key, s):
    params = _upright_reader()
    fresh = _dense(key, {"classifier": (20, 10)}, 0.1)["classifier"]
    head = jax.tree.map(lambda a, b: jnp.where(s.new_head, a, b), fresh, params["classifier"])
    return jax.tree.map(lambda x: jnp.asarray(x, s.dtype), params | {"classifier": head})


def _mirrored(images, labels):
    return images.reshape(-1, 8, 8)[:, :, ::-1].reshape(-1, 64), labels


def _mirror_mistakes(params, s):
    images, labels = _mirrored(*held_out_digits())
    return jnp.mean(_read(params, images).argmax(1) != labels)


mirror_reader = Task(
    _init_reader,
    lambda params, key, step, s: _reading_loss(params, *_mirrored(*digit_batch(key, 16)), s.smooth),
    _mirror_mistakes,
    goal=0.12,
    harm=0.1,
    settings={"rate": 1e-3, "new_head": 0.0, "smooth": 0.0, "dtype": "float32"},
    group="embed",
)

# Wythoff's game: take from one heap, or equally from both. Whoever takes the last counter wins.
_HEAPS = np.array([*itertools.product(range(7), repeat=2)])
_TAKES = np.array([n * np.array(way) for way in ((1, 0), (0, 1), (1, 1)) for n in range(1, 7)])
_LEGAL = (_HEAPS[:, None] >= _TAKES).all(2)
_NEXT = np.where(_LEGAL, (_HEAPS[:, None] - _TAKES) @ (7, 1), 0)
_LOST = np.isin(np.sort(_HEAPS) @ (10, 1), (0, 12, 35))
_BOARDS = np.eye(7, dtype="f4")[_HEAPS].reshape(-1, 14)


def _init_player(key, s):
    heads = _dense(jax.random.fold_in(key, 9), {"pi": (32, 18), "v": (32, 1)}, 0.3, s.alike)
    return heads | {"torso": layers(key, (14, 32, 32), s.gain, s.gain, s.alike)}


def _play(params):
    x = jnp.tanh(forward(params["torso"], 2 * _BOARDS))
    return jnp.where(_LEGAL, _apply(params["pi"], x), -1e4), jnp.tanh(_apply(params["v"], x)[:, 0])


def _self_play_loss(params, key, step, s):
    """Expert iteration: the network imitates a search of one move that uses its own values."""
    logits, values = _play(params)
    logits = jnp.where(s.cut, jax.lax.stop_gradient(logits), logits)
    worth = jnp.where(_LEGAL, -jax.lax.stop_gradient(values.at[0].set(-1))[_NEXT], -1e4)[1:]
    losses = optax.softmax_cross_entropy(logits[1:], jax.nn.softmax(worth / s.temperature))
    losses += s.value_weight * (values[1:] - 0.9 * worth.max(1)) ** 2
    visited = jax.random.uniform(key, (48,)) < s.visited
    return jnp.sum(visited * losses) / jnp.maximum(visited.sum(), 1)


def _thrown_games(params, s):
    """The share of won positions where the policy's move gives the win away."""
    after = jnp.asarray(_NEXT)[np.arange(49), _play(params)[0].argmax(1)]
    return jnp.asarray(~_LOST)[after][~_LOST].mean()


wythoff = Task(
    _init_player,
    _self_play_loss,
    _thrown_games,
    goal=0.1,
    harm=0.15,
    settings={"gain": 1.0, "alike": 0.0, "cut": 0.0, "temperature": 0.15}
    | {"value_weight": 1.0, "visited": 0.4},
    group="torso",
)

# Six spins, set one at a time. Row 2 ** n - 1 + k of the prefixes is the kth of length n.
_SPINS = np.array([*itertools.product((-1, 1), repeat=6)], "f4")
_PREFIXES = np.concatenate([_SPINS[:: 64 >> n] * (np.arange(6) < n) for n in range(6)])
_PATHS = np.stack([2**n - 1 + np.arange(64) // (64 >> n) for n in range(6)], 1)
_LOG_REWARDS = 0.6 * np.sum(_SPINS @ np.triu(normal(4, 6, 6), 1) * _SPINS, 1)
_BOLTZMANN = np.exp(_LOG_REWARDS) / np.exp(_LOG_REWARDS).sum()


def _init_sampler(key, s):
    policy = layers(key, (12, 24, 24, 1), s.gain, s.gain / 3, s.alike)
    policy["layer_1"]["bias"] += s.bias
    return {"forward_policy": policy, "logZ": jnp.zeros(())}


def _log_chances(params):
    logits = forward(params["forward_policy"], np.c_[_PREFIXES, _PREFIXES == 0], "relu")[:, 0]
    return jax.nn.log_sigmoid(_SPINS * logits[_PATHS]).sum(1)


def _balance_loss(params, key, step, s):
    """A GFlowNet's trajectory balance, on its own samples and a share of uniform ones."""
    logs = _log_chances(params)
    drawn = jax.random.choice(key, 64, (16,), p=(1 - s.explore) * jnp.exp(logs) + s.explore / 64)
    return jnp.mean((params["logZ"] + logs - _LOG_REWARDS - s.reward_shift)[drawn] ** 2)


spin_sampler = Task(
    _init_sampler,
    _balance_loss,
    lambda params, s: jnp.abs(jnp.exp(_log_chances(params)) - _BOLTZMANN).sum() / 2,
    goal=0.12,
    harm=0.12,
    settings={"gain": 1.0, "alike": 0.0, "bias": 0.0, "explore": 0.1, "reward_shift": 0.0}
    | {"group_rate": 10.0},
    group="logZ",
)

_HOURS = np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24], "f4")
_PATIENTS = {"log_typical": np.array([0.5, -1.8, -1.5], "f4")}
_PATIENTS |= {"beta": 0.2 * normal(6, 2, 3), "eta": 0.2 * normal(7, 24, 3)}


def _log_levels(params):
    """A dose is absorbed into one compartment, and cleared. Absorption is the faster."""
    own = params["log_typical"] + normal(5, 24, 2) @ params["beta"] + params["eta"]
    gap, clearing, volume = jnp.exp(own).T[..., None]
    return jnp.log((1 + clearing / gap) / volume * -jnp.expm1(-gap * _HOURS)) - clearing * _HOURS


def _init_kinetics(key, s):
    params = jax.tree.map(lambda x: s.resumed * jnp.asarray(x), _PATIENTS)
    params["log_typical"] += s.guess + 0.2 * jax.random.normal(key, (3,))
    return params | {"log_sigma": jnp.zeros(())}


def _kinetics_loss(params, key, step, s):
    """The posterior's mode, with a normal prior on each patient's own effects."""
    assays = _log_levels(_PATIENTS) + s.noise * normal(8, 24, 12)
    fit = jax.scipy.stats.norm.logpdf(assays, _log_levels(params), jnp.exp(params["log_sigma"]))
    return s.loss_scale * (jnp.sum((params["eta"] / 0.2) ** 2) / 2 - fit.sum()) / fit.size


drug_kinetics = Task(
    _init_kinetics,
    _kinetics_loss,
    lambda params, s: jnp.sqrt(jnp.mean((_log_levels(params) - _log_levels(_PATIENTS)) ** 2)),
    goal=0.16,
    harm=0.1,
    settings={"rate": 0.02, "resumed": 0.0, "guess": -1.0, "noise": 0.15, "loss_scale": 1.0},
    group="eta",
)
