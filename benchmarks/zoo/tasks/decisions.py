"""Collisions, an atomic potential, search ranking, saving, DNA design and airline seats."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.zoo.tasks.parts import ACTIVATIONS, forward, layers, normal
from benchmarks.zoo.trainer import Task


def _dense(layer, x):
    return x @ layer["kernel"] + layer["bias"]


def _collisions(size=12000):
    """Pairs of leptons, and whether their invariant mass is in the middle half of its range."""
    log_pt, eta, other = normal(0, 3, size, 2)
    phi = np.random.default_rng(1).uniform(0, 2 * np.pi, (size, 2))
    opening = np.cosh(eta[:, 0] - eta[:, 1]) - np.cos(phi[:, 0] - phi[:, 1])
    squared_mass = 2 * np.exp(0.6 * log_pt.sum(1)) * opening
    low, high = np.quantile(squared_mass, (0.25, 0.75))
    columns = np.hstack([log_pt, eta, np.cos(phi), np.sin(phi), other])
    return columns.astype("f4"), ((low < squared_mass) & (squared_mass < high)).astype("f4")


_EVENTS, _IN_WINDOW = _collisions()
_TAGGER_LAYERS = ["dense", *(f"dense_{index}" for index in range(1, 9))]


def _init_tagger(key, s):
    made = layers(key, (10, *[32] * 8, 1), s.gain).values()
    return {
        name: layer | {"bias": layer["bias"] + s.bias}
        for name, layer in zip(_TAGGER_LAYERS, made, strict=True)
    }


def _tagger_logits(params, x, s):
    """A plain network of nine layers, as in Baldi and others (2014)."""
    for name in _TAGGER_LAYERS[:-1]:
        x = ACTIVATIONS[s.activation](_dense(params[name], x))
    return _dense(params[_TAGGER_LAYERS[-1]], x)[:, 0]


def _tagger_loss(params, key, step, s):
    rows = jax.random.randint(key, (64,), 0, jnp.asarray(s.events, int))
    labels = jnp.asarray(_IN_WINDOW)[rows]
    labels = jnp.where(rows % 100 < 100 * s.flipped, 1 - labels, labels)
    x = jnp.asarray(_EVENTS)[rows] * jnp.where(step == s.corrupt_at, 1e4, 1)
    logits = _tagger_logits(params, x, s)
    return jnp.mean(
        optax.sigmoid_binary_cross_entropy(logits, labels) * jnp.where(labels, s.pos_weight, 1)
    )


def _tagger_errors(params, s):
    margins = _tagger_logits(params, _EVENTS[10000:], s) * (2 * _IN_WINDOW[10000:] - 1)
    return 1 - jnp.mean(margins > 0)


event_tagger = Task(
    _init_tagger,
    _tagger_loss,
    _tagger_errors,
    goal=0.13,
    harm=0.1,
    settings={"gain": 1.4, "bias": 0.0, "activation": "relu", "events": 10000.0, "flipped": 0.0}
    | {"corrupt_at": -1.0, "pos_weight": 1.0},
    group="dense",
)


def _clusters(size=3000):
    """Radial descriptors of shaken octahedra, with their Morse and embedded-atom energies."""
    sites = np.vstack([np.eye(3), -np.eye(3)]) / 2**0.5
    atoms = sites * (1.15 + 0.04 * normal(2, size, 1, 1)) + 0.05 * normal(3, size, 6, 3)
    r = np.linalg.norm(atoms[:, :, None] - atoms[:, None], axis=3)
    r = r[:, ~np.eye(6, dtype=bool)].reshape(size, 6, 5)
    shells = np.exp(-(((r[..., None] - np.linspace(0.8, 1.9, 10)) / 0.16) ** 2)).sum(2)
    morse = ((1 - np.exp(-2.5 * (r - 1.25))) ** 2).sum((1, 2))
    density = np.exp(-4 * (r - 1)).sum(2)
    embedded = (0.19 * np.exp(-6 * (r - 1)).sum(2) - np.sqrt(density)).sum(1)
    shells = (shells - shells.mean((0, 1))) / shells.std((0, 1))
    return shells.astype("f4"), *(
        ((e - e.mean()) / e.std()).astype("f4") for e in (morse, embedded)
    )


_SHELLS, _MORSE, _EMBEDDED = _clusters()


def _linear(layer, x):
    return x @ layer["weight"].astype("f4").T + layer["bias"].astype("f4")


def _energy(params, shells, detach=0.0):
    """A sum of atomic energies (Behler and Parrinello, 2007)."""
    x = shells
    for layer in params["representation"].values():
        x = jax.nn.silu(_linear(layer, x))
    x = jnp.where(detach, jax.lax.stop_gradient(x), x)
    return _linear(params["readout"], x).sum((1, 2))


@functools.cache
def _morse_checkpoint():
    def linear(seed, inputs, outputs):
        weight = normal(seed, outputs, inputs) * inputs**-0.5
        return {"weight": weight, "bias": np.zeros(outputs, "f4")}

    tx = optax.adam(optax.cosine_decay_schedule(5e-3, 1500))

    def step(carry, rows):
        params, state = carry
        shells, energies = jnp.asarray(_SHELLS)[rows], jnp.asarray(_MORSE)[rows]
        grads = jax.grad(lambda p: jnp.mean((_energy(p, shells) - energies) ** 2))(params)
        updates, state = tx.update(grads, state)
        return (optax.apply_updates(params, updates), state), None

    body = {"0": linear(4, 10, 24), "2": linear(5, 24, 24), "4": linear(6, 24, 8)}
    params = {"representation": body, "readout": linear(7, 8, 1)}
    batches = np.random.default_rng(8).integers(2500, size=(1500, 32))
    with jax.ensure_compile_time_eval():
        return jax.device_get(jax.lax.scan(step, (params, tx.init(params)), batches)[0][0])


def _init_potential(key, s):
    return jax.tree.map(lambda x: jnp.asarray(x, s.dtype), _morse_checkpoint())


def _potential_loss(params, key, step, s):
    rows = jax.random.randint(key, (16,), 0, 600)
    energies = jnp.asarray(_EMBEDDED + s.noise * normal(9, 3000))[rows] * s.units
    energies = jnp.where(rows < s.unconverged, jnp.nan, energies)
    shells = jnp.asarray(_SHELLS)[rows]
    return jnp.mean((_energy(params, shells, s.detach) - energies) ** 2)


tuned_potential = Task(
    _init_potential,
    _potential_loss,
    lambda p, s: jnp.mean(jnp.abs(_energy(p, _SHELLS[2500:]) - _EMBEDDED[2500:])),
    goal=0.08,
    harm=0.08,
    settings={"rate": 1e-3, "dtype": "float32", "noise": 0.0, "units": 1.0, "unconverged": 0.0}
    | {"detach": 0.0},
    group="representation",
)


def _searches(size=2300):
    """Twelve results a query, in the order of an old ranker that looks at one feature."""
    x = normal(10, size, 12, 10)
    x = np.take_along_axis(x, np.argsort(-x[..., :1], 1), 1)
    merit = x[..., 1] * np.tanh(2 * x[..., 2]) + np.abs(x[..., 3]) + 0.5 * x[..., 4] - 1.8
    return x, 1 / (1 + np.exp(-2 * merit))


_RESULTS, _RELEVANCE = _searches()
_POSITIONS = np.arange(1, 13, dtype="f4")


def _init_ranker(key, s):
    made = layers(key, (10, 32, 16, 1), s.gain, s.head_gain, s.alike).values()
    return {
        f"ranker/~/linear_{index}": {"w": layer["kernel"], "b": layer["bias"]}
        for index, layer in enumerate(made)
    }


def _result_scores(params, x, s):
    x = x * jnp.ones(10).at[5:7].set(s.count_scale)
    for index, layer in enumerate(params.values()):
        x = (jnp.tanh(x) if index else x) @ layer["w"] + layer["b"]
    return x[..., 0]


def _click_loss(params, key, step, s):
    """A softmax over each list of clicks, weighted by inverse propensity (Ai and others, 2018)."""
    which, click = jax.random.split(key)
    rows = jax.random.randint(which, (32,), 0, 2000)
    relevance = jnp.asarray(_RELEVANCE)[rows]
    relevance = jnp.where(step >= s.misjoined_from, jnp.roll(relevance, 1, 0), relevance)
    clicks = jax.random.bernoulli(click, relevance / _POSITIONS**0.8)
    scores = _result_scores(params, jnp.asarray(_RESULTS)[rows], s)
    return -jnp.mean(clicks * _POSITIONS**s.correction * jax.nn.log_softmax(scores))


def _lost_ndcg(params, s):
    relevance = jnp.asarray(_RELEVANCE[2000:])

    def gain(scores):
        top = jnp.take_along_axis(relevance, jnp.argsort(-scores)[:, :5], 1)
        return top @ (1 / np.log2(1 + _POSITIONS[:5]))

    return 1 - jnp.mean(gain(_result_scores(params, _RESULTS[2000:], s)) / gain(relevance))


click_ranker = Task(
    _init_ranker,
    _click_loss,
    _lost_ndcg,
    goal=0.06,
    harm=0.06,
    settings={"rate": 5e-3, "gain": 1.0, "head_gain": 1.0, "alike": 0.0, "count_scale": 1.0}
    | {"correction": 0.8, "misjoined_from": np.inf},
    group="ranker/~/linear_0",
)

_INTEREST = 1.03
_SHOCKS, _SHOCK_WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
_SHOCK_WEIGHTS = _SHOCK_WEIGHTS / _SHOCK_WEIGHTS.sum()


def _best_consumption(cash, patience):
    """The buffer-stock model by endogenous grid points (Carroll, 2006)."""
    saved = np.linspace(0, 3, 200) ** 2
    grid = spent = np.array([0.0, 100.0])
    for _ in range(200):
        later = np.interp(_INTEREST * saved[:, None] + np.exp(0.3 * _SHOCKS), grid, spent)
        now = (patience * _INTEREST * later**-2 @ _SHOCK_WEIGHTS) ** -0.5
        grid, spent = np.append(0, saved + now), np.append(0, now)
    return np.interp(cash, grid, spent)


_CASH, _PATIENCE = np.meshgrid(np.linspace(0.6, 4.5, 40), (0.76, 0.82, 0.88))
_CONSUMPTION = np.array([_best_consumption(_CASH[0], patience) for patience in _PATIENCE[:, 0]])


def _init_household(key, s):
    made = layers(key, (2, 24, 24, 1), s.gain, 0.3).values()
    weights = {f"W{index}": layer["kernel"] for index, layer in enumerate(made, 1)}
    return weights | {"b1": jnp.zeros(24), "b2": jnp.zeros(24), "b3": jnp.full(1, s.head_bias)}


def _consumption(p, cash, patience):
    x = jnp.stack(jnp.broadcast_arrays((cash - 2.5) / 1.3, (patience - 0.82) / 0.05), -1)
    x = jnp.tanh(jnp.tanh(x @ p["W1"] + p["b1"]) @ p["W2"] + p["b2"])
    return cash * jax.nn.sigmoid(x @ p["W3"] + p["b3"])[..., 0]


def _euler_loss(params, key, step, s):
    """The Euler equation and the borrowing limit in one residual (Maliar and others, 2021)."""
    draws = jax.random.uniform(key, (2, 48))
    cash, patience = 0.4 + (s.richest - 0.4) * draws[0], 0.74 + 0.16 * draws[1]
    now = _consumption(params, cash, patience)
    later_cash = s.interest * (cash - now)[:, None] + jnp.exp(0.3 * _SHOCKS)
    # Holding tomorrow fixed, as time iteration does, keeps clear of solutions that hoard for ever.
    later = jax.lax.stop_gradient(_consumption(params, later_cash, patience[:, None]))
    wanted = (patience * s.interest * (later**-2 @ _SHOCK_WEIGHTS)) ** -0.5
    slack, gap = 1 - now / cash, jnp.log(wanted / now)
    return jnp.mean((slack + gap - jnp.sqrt(slack**2 + gap**2 + 1e-12)) ** 2)


household_saving = Task(
    _init_household,
    _euler_loss,
    lambda params, s: jnp.mean(jnp.abs(_consumption(params, _CASH, _PATIENCE) / _CONSUMPTION - 1)),
    goal=0.025,
    harm=0.04,
    settings={"gain": 1.0, "head_bias": 0.0, "richest": 5.0, "interest": _INTEREST},
    group="W1",
)

_STRANDS = np.array(list(itertools.product(range(4), repeat=5)))
_AFFINITY = 0.8 * sum(
    normal(20 + index, 4, 4)[_STRANDS[:, i], _STRANDS[:, j]]
    for index, (i, j) in enumerate([(0, 1), (1, 2), (2, 3), (3, 4), (0, 4), (1, 3)])
)


def _init_designer(key, s):
    return {"forward_policy": layers(key, (25, 48, 48, 4), 1.4, s.head_gain), "logZ": jnp.zeros(())}


def _base_logits(params, strands, place):
    prefix = jax.nn.one_hot(strands, 4) * (jnp.arange(5) < place)[:, None]
    places = jnp.broadcast_to(jax.nn.one_hot(place, 5), (len(strands), 5))
    return forward(params["forward_policy"], jnp.hstack([prefix.reshape(-1, 20), places]), "relu")


def _strand_log_probability(params, strands):
    logits = jax.vmap(lambda place: _base_logits(params, strands, place), out_axes=1)(jnp.arange(5))
    return -optax.softmax_cross_entropy_with_integer_labels(logits, strands).sum(1)


def _sample_strands(params, key, memory, step, s):
    noise = jax.random.gumbel(key, (5, 24, 4))

    def extend(place, strands):
        logits = _base_logits(params, strands, place) / s.temperature
        return strands.at[:, place].set(jnp.argmax(logits + noise[place], 1))

    return jax.lax.fori_loop(0, 5, extend, jnp.zeros((24, 5), int))


def _balance_loss(params, key, strands, s):
    """Trajectory balance for a GFlowNet (Malkin and others, 2022)."""
    affinity = jnp.asarray(_AFFINITY)[strands @ 4 ** np.arange(4, -1, -1)]
    reward = jnp.maximum(jnp.exp(s.exponent * affinity) - s.threshold, s.floor)
    flow = params["logZ"] + _strand_log_probability(params, strands)
    return jnp.mean((flow - jnp.log(reward)) ** 2)


def _total_variation(params, s):
    sampled = jnp.exp(_strand_log_probability(params, _STRANDS))
    return jnp.abs(sampled - jax.nn.softmax(_AFFINITY)).sum() / 2


strand_designer = Task(
    _init_designer,
    _balance_loss,
    _total_variation,
    goal=0.12,
    harm=0.15,
    settings={"group_rate": 10.0, "head_gain": 0.3, "temperature": 1.0, "exponent": 1.0}
    | {"threshold": 0.0, "floor": 0.0},
    group="logZ",
    remember=lambda params, key, s: jnp.zeros((24, 5), int),
    advance=_sample_strands,
)

_DAYS, _SEATS = 14, 6
_FARES = np.array([0.4, 0.7, 1.1, 1.6, 2.3], "f4")
_SALE_CHANCE = 0.85 / (1 + (_FARES / np.geomspace(0.6, 2.2, _DAYS, dtype="f4")[:, None]) ** 6)
_CABINS = np.stack(
    np.meshgrid(*(np.linspace(-1.5, 1.5, n, dtype="f4") for n in (_DAYS, _SEATS)), indexing="ij"), 2
)


def _season_revenue(choose):
    """Backward induction, where `choose(day, values)` reduces the values of the fares."""
    value = jnp.zeros(_SEATS)
    for day in reversed(range(_DAYS)):
        margin = _FARES + (jnp.append(0, value[:-1]) - value)[:, None]
        value = choose(day, value[:, None] + _SALE_CHANCE[day] * margin)
    return value[-1]


def _init_pricer(key, s):
    def network(key, outputs, head_gain):
        made = layers(key, (2, 24, 24, outputs), 1.0, head_gain).values()
        return {f"Dense_{index}": layer for index, layer in enumerate(made)}

    actor, critic = jax.random.split(key)
    return {"actor": network(actor, 5, s.head_gain), "critic": network(critic, 1, 1.0)}


def _over_cabins(network):
    x = _CABINS
    for index, layer in enumerate(network.values()):
        x = _dense(layer, jnp.tanh(x) if index else x)
    return x


def _pricing_loss(params, key, step, s):
    """An actor and a critic with generalised advantages, over 32 flights."""
    log_policy = jax.nn.log_softmax(_over_cabins(params["actor"]))
    values = _over_cabins(params["critic"])[..., 0]
    pick, buy = jax.random.split(key)

    def sell(left, today):
        logits, chances, noise, luck = today
        fare = jnp.argmax(logits[left - 1] + noise, 1)
        sold = (luck < chances[fare]) & (left > 0)
        return left - sold, (left, fare, sold * jnp.asarray(_FARES)[fare])

    def look_back(later, today):
        reward, value = today
        target = reward + s.discount * later
        return 0.8 * target + 0.2 * value, target

    draws = jax.random.gumbel(pick, (_DAYS, 32, 5)), jax.random.uniform(buy, (_DAYS, 32))
    days = jax.lax.stop_gradient(log_policy), _SALE_CHANCE, *draws
    left, fares, rewards = jax.lax.scan(sell, jnp.full(32, _SEATS), days)[1]
    cabins, on_sale = (np.arange(_DAYS)[:, None], left - 1), left > 0
    guesses = jax.lax.stop_gradient(values[cabins]) * on_sale
    targets = jax.lax.scan(look_back, jnp.zeros(32), (rewards, guesses), reverse=True)[1]
    entropy = -jnp.sum(jnp.exp(log_policy) * log_policy, 2)[cabins]
    chosen = log_policy[(*cabins, fares)]
    chosen = jnp.where(s.detach, jax.lax.stop_gradient(chosen), chosen)
    actor = -chosen * (targets - guesses) - s.entropy * entropy
    return jnp.mean(on_sale * (actor + 0.25 * (values[cabins] - targets) ** 2))


def _lost_revenue(params, s):
    policy = jax.nn.softmax(_over_cabins(params["actor"]))
    earned = _season_revenue(lambda day, values: jnp.sum(policy[day] * values, 1))
    return 1 - earned / _season_revenue(lambda day, values: values.max(1))


seat_pricing = Task(
    _init_pricer,
    _pricing_loss,
    _lost_revenue,
    goal=0.04,
    harm=0.06,
    settings={"head_gain": 0.05, "discount": 1.0, "entropy": 0.005, "detach": 0.0},
    group="actor",
)
