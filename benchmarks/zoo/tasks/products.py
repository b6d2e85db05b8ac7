"""Parcel photos, reviews, card fraud, shopping baskets, coupons and subscriber churn."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.zoo.tasks.parts import ACTIVATIONS, cross_entropy, forward, layers, normal
from benchmarks.zoo.trainer import Task


def _dense(layer, x):
    return x @ layer["kernel"] + layer["bias"]


def _rows(key, size, among):
    return jax.random.randint(key, (size,), 0, jnp.asarray(among, int))


def _detached(x, detach):
    return jnp.where(detach, jax.lax.stop_gradient(x), x)


def _error_rate(logits, labels):
    wrong = (logits.argmax(1) != labels) | ~jnp.isfinite(logits).all(1)
    return wrong.mean()


def _parcels(size=4600):
    """Grainy photos of cardboard: intact, dented, or torn along one of the two diagonals."""
    rng = np.random.default_rng(100)
    labels = rng.integers(4, size=size)
    y, x = np.mgrid[:10, :10][:, None] - rng.uniform(2, 7, (2, size, 1, 1))
    tears = [np.exp(-((x + sign * y) ** 2) - (x - sign * y) ** 2 / 30) for sign in (1, -1)]
    marks = np.stack([0 * x, np.exp(-(x**2 + y**2) / 4), *tears])[labels, np.arange(size)]
    photos = 0.4 - 2 * marks + 0.5 * normal(101, size, 10, 10) + 0.2 * normal(102, size, 1, 1)
    return photos[..., None].astype("f4"), labels


_PHOTOS, _DAMAGE = _parcels()


def _init_inspector(key, s):
    params = {}
    keys = jax.random.split(key, 3)
    for index, (inputs, outputs) in enumerate([(1, 8), (8, 12)]):
        draw = jax.random.normal(keys[index], (3, 3, inputs, outputs))
        kernel = s.gain * jnp.where(s.alike, 0.2, draw) * (9 * inputs) ** -0.5
        params[f"Conv_{index}"] = {"kernel": kernel, "bias": jnp.full(outputs, s.bias)}
    head = layers(keys[2], (12, 24, 4), s.gain, s.head_gain, s.alike).values()
    return params | {f"Dense_{index}": layer for index, layer in enumerate(head)}


def _convolve(layer, x, stride):
    """A 3 by 3 convolution as a product with patches, which is quicker in a loop on a CPU."""
    end = x.shape[1] - 2
    patches = [x[:, i : i + end : stride, j : j + end : stride] for i in range(3) for j in range(3)]
    kernel = layer["kernel"].reshape(-1, len(layer["bias"]))
    return jnp.concatenate(patches, 3) @ kernel + layer["bias"]


def _damage_logits(params, photos, s):
    activation = ACTIVATIONS[s.activation]
    x = activation(_convolve(params["Conv_0"], photos * s.pixel_scale, 1))
    x = activation(_convolve(params["Conv_1"], x, 2)).mean((1, 2))
    x = _detached(x, s.detach)
    return _dense(params["Dense_1"], activation(_dense(params["Dense_0"], x)))


def _damage_loss(params, key, step, s):
    which, flip = jax.random.split(key)
    rows = _rows(which, s.batch, s.photos)
    photos = jnp.asarray(_PHOTOS)[rows]
    mirrored = jax.random.bernoulli(flip, s.mirrored, (s.batch, 1, 1, 1))
    photos = jnp.where(mirrored, photos[:, :, ::-1], photos)
    return cross_entropy(_damage_logits(params, photos, s), jnp.asarray(_DAMAGE)[rows])


parcel_inspector = Task(
    _init_inspector,
    _damage_loss,
    lambda params, s: _error_rate(_damage_logits(params, _PHOTOS[4000:], s), _DAMAGE[4000:]),
    goal=0.1,
    harm=0.12,
    settings={"gain": 1.4, "head_gain": 1.0, "bias": 0.0, "alike": 0.0, "activation": "relu"}
    | {"pixel_scale": 1.0, "detach": 0.0, "batch": 32, "photos": 4000.0, "mirrored": 0.0},
    group="Conv_0",
)


def _reviews(size=8600):
    """Eight words, two of them opinions. The later one gives the stars, unless "not" reverses it.

    Word 0 is "not", words 1 to 16 are opinions, and the rest are filler.
    """
    rng = np.random.default_rng(110)
    words, rows = rng.integers(17, 48, (size, 8)), np.arange(size)
    places = rng.random((size, 8)).argsort(1)
    words[rows[:, None], places[:, :2]] = rng.integers(1, 17, (size, 2))
    negated = rng.random(size) < 0.25
    words[rows[negated], places[negated, 2]] = 0
    stars = words[rows, places[:, :2].max(1)] % 4
    return words, np.where(negated, 3 - stars, stars)


_WORDS, _STARS = _reviews()


def _init_rater(key, s):
    keys = jax.random.split(key, 5)

    def matrix(key, inputs, outputs, gain):
        return gain * inputs**-0.5 * jax.random.normal(key, (inputs, outputs))

    table = s.embedding_scale * jax.random.normal(keys[0], (56, s.width))
    up, down = layers(keys[1], (s.width, 2 * s.width, s.width)).values()
    return {
        "embeddings": {"word": table[:48], "position": table[48:]},
        "attention": {
            "norm": jnp.ones(s.width),
            "query_key": matrix(keys[2], s.width, 2 * s.width, s.attention_gain),
            "value": matrix(keys[3], s.width, s.width, 1.0),
        },
        "mlp": {"norm": jnp.ones(s.width), "up": up, "down": down},
        "final_norm": jnp.ones(s.width),
        "classifier": {"kernel": matrix(keys[4], s.width, 4, 0.5), "bias": jnp.zeros(4)},
    }


def _star_logits(params, words, s):
    """One pre-norm block with four heads, read at the last word."""

    def norm(x, scale):
        return scale * x * jax.lax.rsqrt(jnp.mean(x**2, -1, keepdims=True) + 1e-6)

    def heads(x):
        return x.reshape(*x.shape[:-1], 4, -1)

    table, attention, mlp = (params[name] for name in ("embeddings", "attention", "mlp"))
    x = jnp.asarray(table["word"])[words] + s.positions * table["position"]
    h = norm(x, attention["norm"])
    queries, keys = map(heads, jnp.split(h @ attention["query_key"], 2, -1))
    scores = jnp.sum(queries[:, -1:] * keys, 3) * (s.width / 4) ** -0.5
    weights = jax.nn.softmax(scores, 1)[..., None]
    x = x[:, -1] + jnp.sum(weights * heads(h @ attention["value"]), 1).reshape(-1, s.width)
    x += _dense(mlp["down"], jax.nn.gelu(_dense(mlp["up"], norm(x, mlp["norm"]))))
    return _dense(params["classifier"], norm(x, params["final_norm"]))


def _star_loss(params, key, step, s):
    rows = _rows(key, 48, 8000)
    logits = _star_logits(params, jnp.asarray(_WORDS)[rows], s)
    stars = jnp.asarray(_STARS)[jnp.where(step >= s.shuffled_from, rows[::-1], rows)]
    targets = optax.smooth_labels(jax.nn.one_hot(stars, 4), s.smoothing)
    return optax.softmax_cross_entropy(logits, targets).mean()


review_rater = Task(
    _init_rater,
    _star_loss,
    lambda params, s: _error_rate(_star_logits(params, _WORDS[8000:], s), _STARS[8000:]),
    goal=0.08,
    harm=0.12,
    settings={"width": 24, "embedding_scale": 0.1, "attention_gain": 1.0}
    | {"positions": 1.0, "smoothing": 0.0, "shuffled_from": np.inf},
    group="embeddings",
)


def _payments(size=24000):
    """Payments and their chance of fraud in two markets, where four schemes differ in weight."""
    x = normal(120, size, 12)
    signs = x @ np.linalg.qr(normal(121, 12, 8))[0]
    schemes = np.maximum(np.minimum(signs[:, :4], signs[:, 4:]) + 0.2, 0)
    risks = (schemes @ weights - 5 for weights in ([4, 3, 3, -2], [-1, 3, 1, 6]))
    chances = [(1 / (1 + np.exp(-risk))).astype("f4") for risk in risks]
    luck = np.random.default_rng(122).random(size)
    return x, chances[1], *((luck < chance).astype("f4") for chance in chances)


_PAYMENTS, _FRAUD_CHANCE, _HOME_FRAUD, _NEW_FRAUD = _payments()


def _fraud_logits(params, x):
    for layer in params["backbone"].values():
        x = jax.nn.relu(_dense(layer, x))
    return _dense(params["head"], x)[:, 0]


@functools.cache
def _home_market_checkpoint():
    def layer(seed, inputs, outputs):
        kernel = normal(seed, inputs, outputs) * inputs**-0.5
        return {"kernel": kernel, "bias": np.zeros(outputs, "f4")}

    def loss(params, rows):
        logits = _fraud_logits(params, jnp.asarray(_PAYMENTS)[rows])
        return optax.sigmoid_binary_cross_entropy(logits, jnp.asarray(_HOME_FRAUD)[rows]).mean()

    tx = optax.adamw(optax.cosine_decay_schedule(5e-3, 2000), weight_decay=0.05)

    def step(carry, rows):
        params, state = carry
        updates, state = tx.update(jax.grad(loss)(params, rows), state, params)
        return (optax.apply_updates(params, updates), state), None

    backbone = {"fc1": layer(123, 12, 32), "fc2": layer(124, 32, 16)}
    params = {"backbone": backbone, "head": layer(125, 16, 1)}
    batches = np.random.default_rng(126).integers(20000, size=(2000, 128))
    with jax.ensure_compile_time_eval():
        return jax.device_get(jax.lax.scan(step, (params, tx.init(params)), batches)[0][0])


def _init_screen(key, s):
    return jax.tree.map(lambda x: jnp.asarray(x, s.dtype), _home_market_checkpoint())


def _fraud_loss(params, key, step, s):
    rows = _rows(key, 64, 12000)
    x = jnp.asarray(_PAYMENTS)[rows]
    x = x.at[:, 0].multiply(jnp.where(step == s.outlier_at, 1e4, 1))
    x = x.at[:, 1].set(jnp.where(rows < s.missing, jnp.nan, x[:, 1]))
    labels = jnp.asarray(_NEW_FRAUD)[rows] * (rows % 100 >= 100 * s.unreported)
    params, x = jax.tree.map(lambda array: array.astype(s.compute), (params, x))
    logits = _fraud_logits(params, x).astype("f4")
    return s.loss_scale * optax.sigmoid_binary_cross_entropy(logits, labels).mean()


def _excess_log_loss(params, s):
    """Against the true chances, as a share of the excess of a constant guess."""
    chance = _FRAUD_CHANCE[20000:]

    def log_loss(logits):
        return optax.sigmoid_binary_cross_entropy(logits, chance).mean()

    best = log_loss(jax.scipy.special.logit(np.clip(chance, 1e-6, 1 - 1e-6)))
    constant = log_loss(jnp.full(len(chance), jax.scipy.special.logit(chance.mean())))
    return (log_loss(_fraud_logits(params, _PAYMENTS[20000:])) - best) / (constant - best)


fraud_screen = Task(
    _init_screen,
    _fraud_loss,
    _excess_log_loss,
    goal=0.2,
    harm=0.2,
    settings={"rate": 1e-3, "dtype": "float32", "compute": "float32", "loss_scale": 1.0}
    | {"outlier_at": -1.0, "missing": 0.0, "unreported": 0.0},
    group="backbone",
)


def _baskets(size=5500):
    """Thirty purchases a shopper among forty products, and the tastes they were drawn from."""
    appeal = np.exp(0.8 * normal(130, size, 4) @ normal(131, 4, 40) + 0.5 * normal(132, 40))
    tastes = appeal.astype("f8") / appeal.astype("f8").sum(1, keepdims=True)
    return np.random.default_rng(133).multinomial(30, tastes).astype("f4"), tastes.astype("f4")


_PURCHASES, _TASTES = _baskets()


def _init_recommender(key, s):
    encoder, decoder = jax.random.split(key)
    return {
        "encoder": layers(encoder, (40, 32, 2 * s.latents), s.gain, s.posterior_gain),
        "decoder": layers(decoder, (s.latents, 32, 40), s.gain),
    }


def _posterior(params, counts):
    return jnp.split(forward(params["encoder"], jnp.log1p(counts)), 2, 1)


def _basket_loss(params, key, step, s):
    """A variational autoencoder with a multinomial likelihood (Liang and others, 2018)."""
    which, noise = jax.random.split(key)
    counts = jnp.asarray(_PURCHASES)[_rows(which, s.batch, 5000)]
    mean, log_variance = _posterior(params, counts)
    code = mean + jnp.exp(log_variance / 2) * jax.random.normal(noise, mean.shape)
    logits = forward(params["decoder"], _detached(code, s.detach))
    surprise = -jnp.sum(counts * jax.nn.log_softmax(logits), 1)
    divergence = jnp.sum(mean**2 + jnp.exp(log_variance) - log_variance - 1, 1) / 2
    return jnp.mean(surprise + s.beta * jnp.minimum((step + 1) / s.anneal, 1) * divergence)


def _taste_divergence(params, s):
    logits = forward(params["decoder"], _posterior(params, _PURCHASES[5000:])[0])
    return optax.kl_divergence(jax.nn.log_softmax(logits), _TASTES[5000:]).mean()


basket_recommender = Task(
    _init_recommender,
    _basket_loss,
    _taste_divergence,
    goal=0.16,
    harm=0.15,
    settings={"latents": 8, "batch": 48, "gain": 1.0, "posterior_gain": 0.5}
    | {"beta": 1.0, "anneal": 1.0, "detach": 0.0},
    group="encoder",
)

_DISCOUNTS = np.array([0.0, 0.1, 0.2, 0.3, 0.4], "f4")


def _visitors(size=9000):
    """Visitors, and the chance that each buys with each of five coupons."""
    x = normal(140, size, 6)
    needed = 0.17 + 0.2 * np.tanh(x[:, 0] + 0.7 * x[:, 1] * x[:, 2] - 0.5 * x[:, 3])
    return x, (0.9 / (1 + np.exp(30 * (needed[:, None] - _DISCOUNTS)))).astype("f4")


_VISITORS, _CONVERSION = _visitors()
_MARGINS = 1 - 2 * _DISCOUNTS


def _init_promoter(key, s):
    made = layers(key, (6, s.width, s.width, 5), s.gain, s.head_gain).values()
    named = {
        f"policy/linear_{index}": {"w": layer["kernel"], "b": layer["bias"]}
        for index, layer in enumerate(made)
    }
    named["policy/linear_2"]["b"] += s.favoured * (np.arange(5) == 4)
    return named


def _coupon_logits(params, x):
    for index, layer in enumerate(params.values()):
        x = (jnp.tanh(x) if index else x) @ layer["w"] + layer["b"]
    return x


def _coupon_loss(params, key, step, s):
    """A contextual bandit, trained by REINFORCE against the batch's mean reward."""
    who, pick, buy = jax.random.split(key, 3)
    rows = _rows(who, s.batch, 8000)
    log_policy = jax.nn.log_softmax(_coupon_logits(params, jnp.asarray(_VISITORS)[rows]))
    coupons = jax.random.categorical(pick, log_policy)
    bought = jax.random.bernoulli(buy, jnp.asarray(_CONVERSION)[rows, coupons])
    rewards = bought * jnp.where(s.counts_orders, 1, jnp.asarray(_MARGINS)[coupons])
    chosen = log_policy[np.arange(s.batch), coupons]
    entropy = -jnp.sum(jnp.exp(log_policy) * log_policy, 1)
    return -jnp.mean(chosen * (rewards - rewards.mean()) + s.entropy * entropy)


def _lost_margin(params, s):
    margins = _CONVERSION[8000:] * _MARGINS
    policy = jax.nn.softmax(_coupon_logits(params, _VISITORS[8000:]))
    return 1 - jnp.sum(policy * margins) / margins.max(1).sum()


coupon_bandit = Task(
    _init_promoter,
    _coupon_loss,
    _lost_margin,
    goal=0.16,
    harm=0.12,
    settings={"width": 24, "batch": 128, "gain": 1.0, "head_gain": 0.1, "favoured": 0.0}
    | {"entropy": 0.02, "counts_orders": 0.0},
    group="policy/linear_0",
)


def _subscribers(size=7000):
    """Accounts, the log of their typical lifetime in years, and lifetimes cut off by today."""
    rng = np.random.default_rng(150)
    x = normal(151, size, 8)
    x[:, 1] = 0.7 * x[:, 0] + 0.7 * x[:, 1]
    x[:, 5:] = x[:, 5:] > 0.5
    log_scale = 0.6 + x @ np.array([-0.5, 0.4, 0.3, 0, -0.2, 0.7, -0.4, 0], "f4")
    lifetime, age = np.exp(log_scale) * rng.weibull(1.6, size), rng.uniform(0.2, 4, size)
    return x, log_scale, np.minimum(lifetime, age).astype("f4"), (lifetime < age).astype("f4")


_ACCOUNTS, _LOG_LIFETIME, _TENURE, _CANCELLED = _subscribers()


def _init_churn(key, s):
    return {
        "coefficients": jnp.asarray(s.spread * jax.random.normal(key, (8,)), s.dtype),
        "intercept": jnp.zeros((), s.dtype),
        "log_shape": jnp.zeros((), s.dtype),
    }


def _log_lifetime(params, x, s):
    return x * jnp.ones(8).at[0].set(s.price_scale) @ params["coefficients"] + params["intercept"]


def _churn_loss(params, key, step, s):
    """Weibull regression with right censoring."""
    rows = _rows(key, s.batch, 6000)
    x, tenure, cancelled = (jnp.asarray(c)[rows] for c in (_ACCOUNTS, _TENURE, _CANCELLED))
    cancelled = jnp.maximum(cancelled, s.ignores_censoring)
    log_shape = params["log_shape"].astype("f4")
    z = jnp.exp(log_shape) * (jnp.log(tenure) - _log_lifetime(params, x, s))
    return jnp.sum(jnp.exp(z) - cancelled * (z + log_shape)) / jnp.where(s.summed, 1, s.batch)


def _lifetime_error(params, s):
    errors = _log_lifetime(params, _ACCOUNTS[6000:], s) - _LOG_LIFETIME[6000:]
    return jnp.mean(jnp.abs(errors))


churn_model = Task(
    _init_churn,
    _churn_loss,
    _lifetime_error,
    goal=0.1,
    harm=0.15,
    settings={"rate": 1e-2, "batch": 128, "spread": 0.0, "dtype": "float32"}
    | {"price_scale": 1.0, "summed": 0.0, "ignores_censoring": 0.0},
    group="coefficients",
)
