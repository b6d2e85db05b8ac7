"""A damaged frame, a damper, optical coatings, settling clay, a satellite and metal fatigue."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.zoo.tasks.parts import ACTIVATIONS, cross_entropy, forward, layers, normal
from benchmarks.zoo.trainer import Task


def _dense(layer, x):
    return x @ layer["kernel"].astype("f4") + layer["bias"].astype("f4")


def _shaken_frames(size=6000):
    """Three modes of an eight-storey shear frame, and the storey that has lost stiffness."""
    rng = np.random.default_rng(0)
    storey = rng.integers(8, size=size)
    stiffness = np.exp(0.05 * normal(1, size, 8) + 0.1 * normal(2, size, 1))
    stiffness[np.arange(size), storey] *= rng.uniform(0.55, 0.85, size)
    drift = np.eye(8) - np.eye(8, k=-1)
    squares, shapes = np.linalg.eigh(drift.T @ (stiffness[..., None] * drift))
    shapes = (shapes * np.sign(shapes[:, :1]))[..., :3] + 0.008 * normal(3, size, 8, 3)
    x = np.hstack([np.log(squares[:, :3]), shapes.reshape(size, -1)])
    return ((x - x.mean(0)) / x.std(0)).astype("f4"), storey


_MODES, _WEAK_STOREY = _shaken_frames()


def _init_inspector(key, s):
    *body, head = layers(key, (27, *[s.width] * 5, 8), s.gain, s.head_gain, s.alike).values()
    norm = {"scale": jnp.full(s.width, s.norm_scale), "offset": jnp.full(s.width, s.norm_offset)}
    blocks = {
        f"block_{i}": {"kernel": layer["kernel"], "norm": norm} for i, layer in enumerate(body)
    }
    return blocks | {"classifier": head}


def _storey_logits(params, x, s):
    """Five blocks of a dense layer, batch or layer normalisation and a ReLU."""
    axis = {"batch": 0, "layer": 1}[s.norm]
    for index in range(5):
        block = params[f"block_{index}"]
        x = jax.nn.standardize(x @ block["kernel"], axis, epsilon=s.norm_eps)
        x = jax.nn.relu(x * block["norm"]["scale"] + block["norm"]["offset"])
        x = jnp.where(index + 1 == s.detached_blocks, jax.lax.stop_gradient(x), x)
    return _dense(params["classifier"], x)


def _inspection_loss(params, key, step, s):
    rows = jax.random.randint(key, (s.batch,), 0, jnp.asarray(s.frames, int))
    labels = jnp.asarray(_WEAK_STOREY)[jnp.where(s.shuffled_apart, jnp.sort(rows), rows)]
    return cross_entropy(_storey_logits(params, jnp.asarray(_MODES)[rows], s), labels)


def _missed_storeys(params, s):
    return jnp.mean(_storey_logits(params, _MODES[5000:], s).argmax(1) != _WEAK_STOREY[5000:])


frame_inspector = Task(
    _init_inspector,
    _inspection_loss,
    _missed_storeys,
    goal=0.1,
    harm=0.1,
    settings={"width": 32, "batch": 64, "norm": "batch", "norm_eps": 1e-5, "norm_scale": 1.0}
    | {"norm_offset": 0.0, "gain": 1.4, "head_gain": 1.0, "alike": 0.0, "detached_blocks": 0.0}
    | {"frames": 5000.0, "shuffled_apart": 0.0},
    group="block_0",
)


def _damper_tests(size=1200, length=24):
    """Random strokes of a Bouc-Wen damper, and the force with which it resists them."""
    strokes, forces = np.zeros((2, size, length), "f4")
    stroke, place, hysteresis = np.zeros((3, size))
    for time, kick in enumerate(normal(4, length, size)):
        stroke = 0.6 * stroke - 0.1 * place + 0.7 * kick
        place = place + stroke
        for _ in range(10):
            resisted = 0.7 * np.abs(stroke) * hysteresis + 0.3 * stroke * np.abs(hysteresis)
            hysteresis = hysteresis + 0.08 * (stroke - resisted * np.abs(hysteresis))
        strokes[:, time], forces[:, time] = stroke, hysteresis + 0.25 * place
    return strokes, forces / forces.std()


_STROKES, _FORCES = _damper_tests()


def _init_damper(key, s):
    entry, loop, head = jax.random.split(key, 3)
    cell = {
        "weight_ih": 0.5 * jax.random.normal(entry, (3 * s.width,)),
        "weight_hh": s.gain * s.width**-0.5 * jax.random.normal(loop, (s.width, 3 * s.width)),
        "bias": jnp.zeros(3 * s.width).at[: s.width].set(s.keep_bias),
    }
    return {"gru": cell, "fc": layers(head, (s.width, 1))["layer_0"]}


def _damper_forces(params, strokes, s):
    cell = params["gru"]

    def step(state, stroke):
        given = jnp.split(stroke[:, None] * cell["weight_ih"] + cell["bias"], 3, 1)
        kept = jnp.split(state @ cell["weight_hh"], 3, 1)
        keep, reset = jax.nn.sigmoid(given[0] + kept[0]), jax.nn.sigmoid(given[1] + kept[1])
        state = keep * state + (1 - keep) * jnp.tanh(given[2] + reset * kept[2])
        return state, state

    start = jnp.zeros((len(strokes), s.width))
    return _dense(params["fc"], jax.lax.scan(step, start, strokes.T * s.stroke_units)[1])[..., 0].T


def _damper_loss(params, key, step, s):
    rows = jax.random.randint(key, (16,), 0, 1000)
    forces = jnp.roll(jnp.asarray(_FORCES)[rows], jnp.asarray(s.lag, int), 1)
    forces = forces * jnp.where(step == s.glitch_at, 1e6, 1)
    return jnp.mean((_damper_forces(params, jnp.asarray(_STROKES)[rows], s) - forces) ** 2)


hysteretic_damper = Task(
    _init_damper,
    _damper_loss,
    lambda p, s: jnp.sqrt(jnp.mean((_damper_forces(p, _STROKES[1000:], s) - _FORCES[1000:]) ** 2)),
    goal=0.12,
    harm=0.1,
    settings={"rate": 1e-2, "width": 16, "gain": 1.0, "keep_bias": 0.0, "stroke_units": 1.0}
    | {"lag": 0.0, "glitch_at": -1.0},
    group="gru",
)


def _coatings(seed, index, size):
    """Noisy reflectance spectra of a film on silicon, and its standardised thickness."""
    nanometres = np.random.default_rng(seed).uniform(50, 450, (size, 1))
    film = index + 0.02 * normal(seed + 1, size, 1)
    top, bottom = (1 - film) / (1 + film), (film - 3.9) / (film + 3.9)
    echo = bottom * np.exp(4j * np.pi * film * nanometres / np.linspace(400, 900, 24))
    spectra = np.abs((top + echo) / (1 + top * echo)) ** 2 + 0.01 * normal(seed + 2, size, 24)
    return ((spectra - 0.2) / 0.1).astype("f4"), ((nanometres[:, 0] - 250) / 115).astype("f4")


_OXIDE, _NITRIDE = _coatings(5, 1.46, 4000), _coatings(8, 2.0, 900)


def _thickness(params, x):
    for layer in params["backbone"].values():
        x = jax.nn.relu(_dense(layer, x))
    return _dense(params["head"], x)[:, 0]


@functools.cache
def _oxide_checkpoint():
    tx = optax.adam(optax.cosine_decay_schedule(5e-3, 1500))

    def step(carry, rows):
        params, state = carry
        spectra, thickness = (jnp.asarray(column)[rows] for column in _OXIDE)
        grads = jax.grad(lambda p: jnp.mean((_thickness(p, spectra) - thickness) ** 2))(params)
        updates, state = tx.update(grads, state)
        return (optax.apply_updates(params, updates), state), None

    batches = np.random.default_rng(11).integers(4000, size=(1500, 32))
    with jax.ensure_compile_time_eval():
        *body, head = layers(jax.random.key(0), (24, 32, 32, 16, 1), 1.4).values()
        params = {"backbone": {f"fc{i}": layer for i, layer in enumerate(body, 1)}, "head": head}
        return jax.device_get(jax.lax.scan(step, (params, tx.init(params)), batches)[0][0])


def _init_gauge(key, s):
    params = _oxide_checkpoint()
    fresh = layers(key, (16, 1), head_gain=s.head_gain)["layer_0"]
    head = jax.tree.map(lambda *pair: jnp.where(s.new_head, *pair), fresh, params["head"])
    return jax.tree.map(lambda x: jnp.asarray(x, s.dtype), params | {"head": head})


def _gauge_loss(params, key, step, s):
    rows = jax.random.randint(key, (s.batch,), 0, 500)
    spectra, thickness = (jnp.asarray(column)[rows] for column in _NITRIDE)
    thickness = thickness[:, None] if s.column_targets else thickness
    errors = (_thickness(params, spectra) - thickness).astype(s.loss_dtype)
    return jnp.mean(errors**2 * s.loss_scale.astype(s.loss_dtype)).astype("f4")


film_gauge = Task(
    _init_gauge,
    _gauge_loss,
    lambda p, s: jnp.mean(jnp.abs(_thickness(p, _NITRIDE[0][500:]) - _NITRIDE[1][500:])),
    goal=0.08,
    harm=0.08,
    settings={"rate": 1e-3, "batch": 32, "dtype": "float32", "new_head": 0.0, "head_gain": 0.3}
    | {"column_targets": False, "loss_dtype": "float32", "loss_scale": 1.0},
    group="backbone",
)

_DEPTHS, _TIMES = (x.ravel() for x in np.meshgrid(np.linspace(0, 1, 20), np.linspace(0, 1, 20)))


def _true_pressure(depth, time):
    """Excess pore pressure in a layer of clay that drains at the top alone."""
    waves = np.pi * np.array([[0.5], [1.5]])
    return np.array([1.0, 0.3]) @ (jnp.sin(waves * depth) * jnp.exp(-0.4 * waves**2 * time))


def _init_clay(key, s):
    return layers(key, (2, 20, 20, 20, 1), s.gain, s.head_gain, s.alike)


def _pressure(params, depth, time, s):
    return forward(params, jnp.stack([2 * depth - 1, 2 * time - 1], -1), s.activation)[..., 0]


def _consolidation_loss(params, key, step, s):
    """The residual of Terzaghi's equation, with the initial and both boundary conditions."""
    depth, time = jax.random.uniform(key, (2, 48))
    ones = jnp.ones(48)

    def slope(depth):
        return jax.jvp(lambda z: _pressure(params, z, time, s), (depth,), (ones,))[1]

    change = jax.jvp(lambda t: _pressure(params, depth, t, s), (time,), (ones,))[1]
    residual = change - s.diffusivity * jax.jvp(slope, (depth,), (ones,))[1]
    start = _pressure(params, depth, 0 * ones, s) - _true_pressure(depth, 0)
    edges = _pressure(params, 0 * ones, time, s) ** 2 + slope(ones) ** 2
    return jnp.mean(residual**2 + s.start_weight * start**2 + s.edge_weight * edges)


def _pressure_error(params, s):
    truth = _true_pressure(_DEPTHS, _TIMES)
    return jnp.linalg.norm(_pressure(params, _DEPTHS, _TIMES, s) - truth) / jnp.linalg.norm(truth)


settling_clay = Task(
    _init_clay,
    _consolidation_loss,
    _pressure_error,
    goal=0.07,
    harm=0.1,
    settings={"rate": 5e-3, "gain": 1.0, "head_gain": 1.0, "alike": 0.0, "activation": "tanh"}
    | {"diffusivity": 0.4, "start_weight": 5.0, "edge_weight": 5.0},
)

_INERTIA = np.array([1.0, 1.5, 0.7], "f4")
_TUMBLES = 0.35 * normal(12, 256, 6)


def _init_autopilot(key, s):
    *body, head = layers(key, (6, 32, 32, 3), s.gain, s.head_gain).values()
    body = [layer | {"bias": layer["bias"] + s.bias} for layer in body]
    return {"trunk": dict(zip(("hidden_0", "hidden_1"), body, strict=True)), "torque": head}


def _slew(params, states, s):
    """Mean squared error and torque over a slew, in modified Rodrigues parameters."""

    def step(state, _):
        x = state
        for layer in params["trunk"].values():
            x = ACTIVATIONS[s.activation](_dense(layer, x))
        torque = 0.6 * jnp.tanh(_dense(params["torque"], x))
        attitude, spin = state[:, :3], state[:, 3:]
        spin = spin + 0.3 * (torque - jnp.cross(spin, _INERTIA * spin)) / _INERTIA
        squared, along = (jnp.sum(attitude * v, 1, keepdims=True) for v in (attitude, spin))
        turn = (1 - squared) * spin + 2 * jnp.cross(attitude, spin) + 2 * along * attitude
        attitude = attitude + 0.3 * turn / 4
        # The shadow set describes the same attitude, and keeps clear of the singularity.
        squared = jnp.sum(attitude**2, 1, keepdims=True)
        attitude = attitude * jnp.where(squared > 1, -1 / jnp.maximum(squared, 1), 1)
        errors = 4 * jnp.mean(attitude**2) + 0.3 * jnp.mean(spin**2)
        return jnp.hstack([attitude, spin]), (errors, jnp.mean(torque**2))

    errors, efforts = jax.lax.scan(step, states, length=20)[1]
    return errors.mean(), efforts.mean()


def _slew_loss(params, key, step, s):
    error, effort = _slew(params, 0.35 * jax.random.normal(key, (s.batch, 6)), s)
    return error + s.effort * effort


satellite_slew = Task(
    _init_autopilot,
    _slew_loss,
    lambda params, s: _slew(params, _TUMBLES, s)[0],
    goal=0.2,
    harm=0.08,
    settings={"batch": 16, "gain": 1.0, "head_gain": 0.1, "bias": 0.0, "activation": "relu"}
    | {"effort": 0.05},
    group="trunk",
)


def _coupons(size=3000):
    """Stress, roughness, heat and alloy of fatigue coupons, with the logarithms of their lives."""
    rng = np.random.default_rng(13)
    x, alloy = normal(14, size, 3), rng.integers(6, size=size)
    scale = 2 + x @ [-1.1, -0.4, -0.25] + 0.5 * normal(15, 6)[alloy]
    return x, alloy, (scale + np.log(rng.weibull(2.5, size))).astype("f4")


_LOADS, _ALLOYS, _LOG_LIVES = _coupons()


def _init_fatigue(key, s):
    return {
        "slopes": 0.01 * jax.random.normal(key, (3,)),
        "alloy_effects": jnp.zeros(6),
        "intercept": jnp.full((), s.intercept),
        "log_shape": jnp.full((), s.log_shape),
    }


def _life_surprise(params, rows, log_lives, broke, s):
    """The negative log likelihood of a Weibull accelerated life model, with censoring."""
    loads = jnp.asarray(_LOADS)[rows].at[:, 2].multiply(s.heat_units)
    scale = params["intercept"] + loads @ params["slopes"]
    scale = scale + params["alloy_effects"][jnp.asarray(_ALLOYS)[rows]]
    z = jnp.exp(params["log_shape"]) * (log_lives - scale)
    return jnp.mean(jnp.exp(z) - broke * (z + params["log_shape"]))


def _fatigue_loss(params, key, step, s):
    rows = jnp.arange(2000) if s.batch is None else jax.random.randint(key, (s.batch,), 0, 2000)
    lives = jnp.asarray(_LOG_LIVES)[rows]
    broke = jnp.where(s.runouts_broke, 1, lives < 2.5)
    surprise = _life_surprise(params, rows, jnp.minimum(lives, 2.5), broke, s)
    return surprise + 1e-3 * jnp.sum(params["alloy_effects"] ** 2)


fatigue_life = Task(
    _init_fatigue,
    _fatigue_loss,
    lambda params, s: _life_surprise(params, np.arange(2000, 3000), _LOG_LIVES[2000:], 1, s),
    goal=0.75,
    harm=0.2,
    settings={"rate": 2e-2, "batch": 128, "intercept": 0.0, "log_shape": 0.0, "heat_units": 1.0}
    | {"runouts_broke": 0.0},
    group="log_shape",
)
