"""Claim costs, a knowledge graph, tomography, a crane, self-distillation and survey answers."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.zoo.tasks.parts import cross_entropy, forward, layers, normal
from benchmarks.zoo.trainer import Task

_COLUMNS = normal(0, 3000, 8)
_POSTCODES = np.random.default_rng(1).integers(12, size=3000)
_RISKS = _COLUMNS[:, 0] * _COLUMNS[:, 1] + np.sin(2 * _COLUMNS[:, 2])
_LOCAL_RISKS = (np.abs(_COLUMNS[:, 3]) - 0.8) * normal(2, 12)[_POSTCODES]
_CLAIMS = (_RISKS + _LOCAL_RISKS + 0.4 * _COLUMNS[:, 4]) / 1.4


def _init_claims(key, s):
    def block(key):
        up, down = layers(key, (16, 32, 16), s.gain, s.branch_gain, s.alike).values()
        norm = {"scale": jnp.ones(16), "bias": jnp.zeros(16)}
        return {"norm": norm, "fc1": up | {"bias": up["bias"] + s.bias}, "fc2": down}

    table, stem, head, *blocks = jax.random.split(key, 9)
    return {
        "postcode_embedding": jax.random.normal(table, (12, 4)),
        "stem": layers(stem, (12, 16))["layer_0"],
        "blocks": [block(key) for key in blocks],
        "head": layers(head, (16, 1))["layer_0"],
    }


def _dense(layer, x):
    return x @ layer["kernel"] + layer["bias"]


def _claim_error(params, rows, noise=0.0):
    """A ResNet for tables, of six pre-norm blocks (Gorishniy and others, 2021)."""
    columns, postcodes, claims = (jnp.asarray(x)[rows] for x in (_COLUMNS, _POSTCODES, _CLAIMS))
    x = _dense(params["stem"], jnp.hstack([columns, params["postcode_embedding"][postcodes]]))
    for block in params["blocks"]:
        normed = jax.nn.standardize(x) * block["norm"]["scale"] + block["norm"]["bias"]
        x += _dense(block["fc2"], jax.nn.relu(_dense(block["fc1"], normed)))
    predicted = _dense(params["head"], jax.nn.standardize(x))[:, 0]
    return jnp.mean((predicted - claims - noise * jnp.asarray(normal(3, 3000))[rows]) ** 2)


claims_resnet = Task(
    _init_claims,
    lambda p, key, step, s: _claim_error(p, jax.random.randint(key, (48,), 0, 2500), s.noise),
    lambda params, s: jnp.sqrt(_claim_error(params, slice(2500, None))),
    goal=0.45,
    harm=0.2,
    settings={"gain": 1.0, "branch_gain": 0.5, "alike": 0.0, "bias": 0.0, "noise": 0.0},
    group="stem",
)


def _lattice_facts():
    """Entities are the points of a 5 x 5 x 4 lattice, and each relation is a step across it."""
    points = list(itertools.product(range(5), range(5), range(4)))
    steps = list(itertools.product((-1, 0, 1), repeat=3))[:13]
    facts = [
        (head, relation, points.index(tail))
        for head, point in enumerate(points)
        for relation, step in enumerate(steps)
        if (tail := tuple(np.add(point, step))) in points
    ]
    return np.random.default_rng(0).permutation(facts)


_FACTS = _lattice_facts()


def _init_transe(key, s):
    table = (s.scale * jax.random.normal(key, (113, 12))).astype(s.dtype)
    return {"entity_emb": table[:100], "relation_emb": table[100:]}


def _tail_logits(params, facts, s):
    """TransE (Bordes and others, 2013), with every entity scored as the tail."""
    entities, relations = (params[name].astype("f4") for name in ("entity_emb", "relation_emb"))
    gaps = (entities[facts[:, 0]] + relations[facts[:, 1]])[:, None] - entities
    return -s.sharpness * jnp.sqrt(jnp.sum(gaps**2, 2) + s.floor)


def _transe_loss(params, key, step, s):
    facts = jnp.asarray(_FACTS)[jax.random.randint(key, (32,), 100, len(_FACTS))]
    guessed = jax.random.randint(jax.random.fold_in(key, 1), (32,), 0, 100)
    tails = jnp.where(jnp.arange(32) < 32 * s.false_facts, guessed, facts[:, 2])
    return s.loss_scale * cross_entropy(_tail_logits(params, facts, s), tails)


def _missed_tails(params, s):
    """One minus the mean reciprocal rank. Ties and NaNs count against the model."""
    logits = _tail_logits(params, _FACTS[:100], s)
    beaten = jnp.sum(logits < logits[np.arange(100), _FACTS[:100, 2], None], 1)
    return 1 - jnp.mean(1 / (100 - beaten))


transe = Task(
    _init_transe,
    _transe_loss,
    _missed_tails,
    goal=0.15,
    harm=0.2,
    settings={"rate": 0.01, "scale": 0.3, "sharpness": 2.0, "floor": 1e-9, "dtype": "float32"}
    | {"false_facts": 0.0, "loss_scale": 1.0},
    group="entity_emb",
)

_X, _Y = np.meshgrid(*[np.linspace(-1, 1, 16, dtype="f4")] * 2)
_PHANTOM = sum(
    density * np.exp(-((((_X - x) ** 2 + (_Y - y) ** 2) / radius**2) ** 2))
    for density, x, y, radius in [(0.3, 0, 0, 0.85), (0.6, 0.3, 0.2, 0.3), (0.4, -0.35, -0.3, 0.25)]
).ravel()
_RAYS = np.array(
    [
        np.maximum(1 - 7.5 * np.abs(_X * np.cos(angle) + _Y * np.sin(angle) - offset), 0).ravel()
        for angle in np.arange(7) * np.pi / 7
        for offset in np.linspace(-1, 1, 16)
    ],
    "f4",
)


def _init_decoder(key, s):
    *stages, last = layers(key, (16, 16, 16, 16, 1), s.gain, s.head_gain, s.alike).values()
    # The image starts near its mean density, which the rays give directly.
    return {"to_density": last | {"bias": last["bias"] - 1.5}} | {
        f"up{index}": {"conv1x1": stage["kernel"], "gamma": jnp.ones(16), "beta": stage["bias"]}
        for index, stage in enumerate(stages)
    }


def _densities(params):
    """An untrained deep decoder is the only prior on the image (Heckel and Hand, 2019)."""
    x = normal(4, 4, 4, 16)
    for index, size in enumerate((8, 16, 16)):
        stage = params[f"up{index}"]
        x = jax.nn.relu(jax.image.resize(x @ stage["conv1x1"], (size, size, 16), "linear"))
        x = jax.nn.standardize(x, (0, 1)) * stage["gamma"] + stage["beta"]
    return jax.nn.sigmoid(_dense(params["to_density"], x)).ravel()


def _sinogram_error(params, key, step, s):
    misfit = _RAYS @ (_densities(params) - _PHANTOM) + s.noise * normal(5, len(_RAYS))
    return s.loss_scale * jnp.mean(misfit**2)


tomography = Task(
    _init_decoder,
    _sinogram_error,
    lambda params, s: jnp.sqrt(jnp.mean((_densities(params) - _PHANTOM) ** 2)) / _PHANTOM.std(),
    goal=0.25,
    harm=0.15,
    settings={"rate": 0.01, "gain": 1.0, "head_gain": 0.1, "alike": 0.0}
    | {"noise": 0.02, "loss_scale": 1.0},
    group="up0",
)


def _init_crane(key, s):
    *hidden, last = layers(key, (4, 24, 24, 1), s.gain, s.head_gain, s.alike).values()
    hidden = [{"w": layer["kernel"], "b": layer["bias"] + s.bias} for layer in hidden]
    return {"mlp/~/linear_0": hidden[0], "mlp/~/linear_1": hidden[1], "motor": last}


def _crane_cost(params, key, gusts):
    """A trolley must park without swinging its load. Gradients pass through the simulator."""

    def move(state, gust):
        x = state.T
        for name in ("mlp/~/linear_0", "mlp/~/linear_1"):
            x = jax.nn.relu(x @ params[name]["w"] + params[name]["b"])
        push = 2 * jnp.tanh(_dense(params["motor"], x)[:, 0])
        place, speed, angle, spin = state
        speed += 0.2 * (push - 0.5 * speed)
        spin += 0.2 * (gust - 3 * jnp.sin(angle) - push * jnp.cos(angle))
        state = jnp.stack([place + 0.2 * speed, speed, angle + 0.2 * spin, spin])
        return state, jnp.mean(state[0] ** 2 + 4 * state[2] ** 2 + 0.02 * push**2)

    draws = jax.random.normal(key, (28, 16))
    return jax.lax.scan(move, draws[:4] * np.c_[[1.0, 0.3, 0.3, 0.3]], gusts * draws[4:])[1]


crane = Task(
    _init_crane,
    lambda params, key, step, s: s.loss_scale * _crane_cost(params, key, s.gusts).mean(),
    lambda params, s: jnp.sqrt(_crane_cost(params, jax.random.key(99), 0.0)[12:].mean()),
    goal=0.25,
    harm=0.15,
    settings={"gain": 1.0, "head_gain": 0.1, "alike": 0.0, "bias": 0.0}
    | {"gusts": 0.0, "loss_scale": 1.0},
    group="motor",
)


def _two_views(key, size):
    """Both views show one of six sources, each under its own strong interference."""
    which, noise = jax.random.split(key)
    sources = jax.random.randint(which, (size,), 0, 6)
    draws = jax.random.normal(noise, (2, size, 24))
    interference = draws[..., :4] @ normal(7, 4, 20) + 0.3 * draws[..., 4:]
    return (jnp.asarray(normal(6, 6, 20))[sources] + interference) / 2, sources


def _init_dino(key, s):
    backbone, prototypes = jax.random.split(key)
    return {
        "backbone": layers(backbone, (20, 32, 32, 12), s.gain, s.gain),
        "prototypes": {"weight": jax.random.normal(prototypes, (24, 12))},
    }


def _cosines(params, views, detached=False):
    def unit(x):
        return x * jax.lax.rsqrt(jnp.sum(x**2, -1, keepdims=True) + 1e-12)

    features = forward(params["backbone"], views, "gelu")
    features = jax.lax.stop_gradient(features) if detached else features
    return unit(features) @ unit(params["prototypes"]["weight"]).T


def _advance_teacher(params, key, memory, step, s):
    """DINO's teacher is an average of students, centred and sharpened (Caron and others, 2021)."""
    teacher = optax.incremental_update(params, memory[0], 1 - s.teacher_momentum)
    views = _two_views(key, 32)[0]
    cosines = _cosines(teacher, views)
    centre = 0.9 * memory[1] + 0.1 * cosines.mean((0, 1))
    targets = jax.nn.softmax((cosines - s.centring * centre) / s.teacher_temperature)
    return teacher, centre, views, targets[::-1]


def _impurity(params, s):
    """The share of views whose prototype mostly stands for another source."""
    views, sources = _two_views(jax.random.key(99), 600)
    chosen = _cosines(params, views[0]).argmax(1)
    return 1 - jnp.zeros((24, 6)).at[chosen, sources].add(1).max(1).sum() / 600


dino = Task(
    _init_dino,
    lambda params, key, memory, s: optax.softmax_cross_entropy(
        _cosines(params, memory[2], s.detached) / 0.1, memory[3]
    ).mean(),
    _impurity,
    goal=0.2,
    harm=0.2,
    settings={"gain": 1.0, "teacher_momentum": 0.95, "teacher_temperature": 0.04, "centring": 1.0}
    | {"detached": False},
    group="prototypes",
    remember=lambda p, key, s: (p, jnp.zeros(24), jnp.zeros((2, 32, 20)), jnp.zeros((2, 32, 24))),
    advance=_advance_teacher,
)

_RESPONDENTS = normal(8, 1200, 10)
_EFFECTS, _SPREADS = 1.2 * normal(9, 10), np.array([0.4, -0.3, 0])
_MOODS = np.exp(_RESPONDENTS[:, :3] @ _SPREADS) * np.random.default_rng(10).logistic(size=1200)
_CUTS = np.array([-4, -1, 0.5, 3])
_ANSWERS = np.digitize(_RESPONDENTS @ _EFFECTS + _MOODS, _CUTS)


def _init_ordinal(key, s):
    return {
        "beta": s.scale * jax.random.normal(key, (10,)) + s.resumed * _EFFECTS,
        "zeta": jnp.zeros(3) + s.resumed * _SPREADS,
        "cutpoints": jnp.where(s.resumed, _CUTS, s.gap * (np.arange(4) - 1.5)),
    }


def _answer_nats(params, rows):
    """An ordered logit with a location and a scale for each respondent (McCullagh, 1980)."""
    x, answers = jnp.asarray(_RESPONDENTS)[rows], jnp.asarray(_ANSWERS)[rows]
    margins = params["cutpoints"] - (x @ params["beta"])[:, None]
    below = jax.nn.sigmoid(margins * jnp.exp(-x[:, :3] @ params["zeta"])[:, None])
    chances = jnp.diff(below, prepend=0.0, append=1.0)
    return -jnp.log(jnp.take_along_axis(chances, answers[:, None], 1) + 1e-9).mean()


def _ordinal_loss(params, key, step, s):
    rows = jax.random.randint(key, (s.batch,), 0, 700) if s.batch else slice(700)
    return s.loss_scale * _answer_nats(params, rows)


ordered_logit = Task(
    _init_ordinal,
    _ordinal_loss,
    lambda params, s: _answer_nats(params, slice(700, None)),
    goal=0.93,
    harm=0.1,
    settings={"rate": 0.03, "scale": 0.01, "gap": 1.0, "resumed": 0.0}
    | {"batch": None, "loss_scale": 1.0},
    group="beta",
)
