"""Speech denoising, phone recognition, cell outlines, a fine-tuned ViT, Catch and volatility."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.zoo.tasks.parts import cross_entropy, normal
from benchmarks.zoo.trainer import Task


def _draws(key, total=20_000):
    """Returns a function that deals out arrays, uniform with variance 1, from a single draw."""
    pool, used = jax.random.uniform(key, (total,), minval=-(3**0.5), maxval=3**0.5), 0

    def draw(*shape):
        nonlocal used
        start, used = used, used + np.prod(shape)
        return pool[start:used].reshape(shape)

    return draw


def _keras_dense(draw, inputs, outputs):
    glorot = (2 / (inputs + outputs)) ** 0.5
    return {"kernel": glorot * draw(inputs, outputs), "bias": jnp.zeros(outputs)}


def _torch_linear(draw, inputs, outputs, gain=1.0):
    scale = (3 * inputs) ** -0.5
    return {"weight": gain * scale * draw(outputs, inputs), "bias": scale * draw(outputs)}


def _dense(layer, x):
    return x @ layer["kernel"] + layer["bias"]


def _linear(layer, x):
    return x @ layer["weight"].T + layer["bias"]


def _attend(query, key, value, heads=2):
    query, key, value = (x.reshape(*x.shape[:2], heads, -1) for x in (query, key, value))
    logits = jnp.einsum("bqhd,bkhd->bhqk", query, key) * query.shape[-1] ** -0.5
    mixed = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(logits), value)
    return mixed.reshape(*mixed.shape[:2], -1)


@functools.cache
def _spectrograms(clips=1200):
    """Magnitudes of noisy and clean vowels, over 10 frames of 24 bins. Clip 0 is silent."""
    rng, time = np.random.default_rng(0), np.arange(264)
    pitch, onset, loudness = rng.uniform([0.07, 0, 0.5], [0.15, 1, 1.5], (clips, 3)).T[..., None]
    voice = sum(np.sin(2 * np.pi * n * pitch * time) / n**0.5 for n in (1, 2, 3))
    clean = loudness * voice * np.maximum(np.sin(2 * np.pi * (time / 300 + onset)) + 0.3, 0)
    both = np.stack([clean + 0.6 * rng.standard_normal(clean.shape), clean])
    both[:, 0] = 0
    frames = both[..., 24 * np.arange(10)[:, None] + np.arange(48)] * np.hanning(48)
    return np.abs(np.fft.rfft(frames)[..., 1:]).astype("f4") / 4


def _init_denoiser(key, s):
    draw = _draws(key)
    mask, gates = _keras_dense(draw, s.width, 24), 3 * s.width
    return {
        "dense": _keras_dense(draw, 24, 24),
        "gru": _keras_dense(draw, 24, gates)
        | {"recurrent_kernel": draw(s.width, gates) / gates**0.5},
        "dense_1": mask | {"bias": mask["bias"] + s.mask_bias},
    }


def _denoised(params, noisy, s):
    """A GRU that predicts a gain for each bin, after RNNoise (Valin, 2018)."""

    def cell(state, inputs):
        z, r, h = jnp.split(inputs, 3, -1)
        old_z, old_r, old_h = jnp.split(state @ params["gru"]["recurrent_kernel"], 3, -1)
        keep = jax.nn.sigmoid(z + old_z)
        state = keep * state + (1 - keep) * jnp.tanh(h + jax.nn.sigmoid(r + old_r) * old_h)
        return state, state

    features = jnp.log(noisy + s.floor)
    x = _dense(params["gru"], jnp.tanh(_dense(params["dense"], features)))
    _, states = jax.lax.scan(cell, jnp.zeros((len(noisy), s.width)), x.swapaxes(0, 1))
    return noisy * jax.nn.sigmoid(_dense(params["dense_1"], states.swapaxes(0, 1)))


def _denoiser_loss(params, key, step, s):
    noisy, clean = jnp.asarray(_spectrograms())[:, jax.random.randint(key, (s.batch,), 0, 1000)]
    clean = jnp.roll(clean, jnp.int32(s.lag), 1) + s.target_noise * (noisy - clean)
    return s.loss_scale * jnp.mean((_denoised(params, noisy, s) - clean) ** 2)


def _noise_left(params, s):
    """The squared error, as a share of that of the noisy input."""
    noisy, clean = _spectrograms()[:, 1000:]
    return jnp.mean((_denoised(params, noisy, s) - clean) ** 2) / np.mean((noisy - clean) ** 2)


denoiser = Task(
    _init_denoiser,
    _denoiser_loss,
    _noise_left,
    goal=0.25,
    harm=0.1,
    settings={"rate": 5e-3, "mask_bias": 0.0, "floor": 0.05, "loss_scale": 1.0}
    | {"width": 24, "batch": 12, "lag": 0.0, "target_noise": 0.0},
    group="dense",
)


@functools.cache
def _utterances(count=1700):
    """Sixteen frames of filterbank energies for four of eight phones, of unknown durations."""
    rng = np.random.default_rng(1)
    phones = np.cumsum(rng.integers(1, 8, (count, 4)), 1) % 8
    ends = np.array([4, 8, 12]) + rng.integers(-1, 2, (count, 3))
    spoken = np.take_along_axis(phones, (np.arange(16)[:, None] >= ends[:, None]).sum(2), 1)
    frames = normal(1, 8, 12)[spoken] + 0.5 * normal(2, count, 16, 12)
    return frames + 0.4 * normal(3, count, 1, 12), phones.astype("i4") + 1


def _init_recogniser(key, s):
    draw = _draws(key)

    def layer():
        norms = {f"norm{n}": {"weight": jnp.ones(16), "bias": jnp.zeros(16)} for n in (1, 2)}
        attention = {"in_proj": _torch_linear(draw, 16, 48, s.attention_gain)}
        attention["out_proj"] = _torch_linear(draw, 16, 16)
        feed = {"linear1": _torch_linear(draw, 16, 32), "linear2": _torch_linear(draw, 32, 16)}
        return norms | feed | {"self_attn": attention}

    return {
        "conv1": {"weight": draw(16, 12, 3) / 108**0.5, "bias": s.conv_bias + 0.1 * draw(16)},
        "encoder": {"layers": [layer()]},
        "ctc_head": _torch_linear(draw, 16, 9),
    }


def _layer_norm(layer, x):
    return jax.nn.standardize(x, algorithm="stable") * layer["weight"] + layer["bias"]


def _phone_logits(params, frames):
    """A convolution over time, then a post-norm encoder layer."""
    padded = jnp.pad(frames, ((0, 0), (1, 1), (0, 0)))
    windows = jnp.stack([padded[:, n : n + 16] for n in range(3)], 3)
    x = jnp.einsum("btck,ock->bto", windows, params["conv1"]["weight"])
    x = jax.nn.relu(x + params["conv1"]["bias"])
    for layer in params["encoder"]["layers"]:
        mixed = _attend(*jnp.split(_linear(layer["self_attn"]["in_proj"], x), 3, 2))
        x = _layer_norm(layer["norm1"], x + _linear(layer["self_attn"]["out_proj"], mixed))
        hidden = jax.nn.relu(_linear(layer["linear1"], x))
        x = _layer_norm(layer["norm2"], x + _linear(layer["linear2"], hidden))
    return _linear(params["ctc_head"], x)


def _ctc_loss(params, key, step, s):
    rows_key, noise_key = jax.random.split(key)
    rows = jax.random.randint(rows_key, (s.batch,), 0, 1500)
    frames, phones = (jnp.asarray(x)[rows] for x in _utterances())
    frames = frames + s.noise * jax.random.normal(noise_key, frames.shape)
    logits = _phone_logits(params, frames)
    logits = jnp.where(s.softmax_twice, jax.nn.softmax(logits), logits)
    padding = jnp.broadcast_to(jnp.arange(16.0) >= s.input_length, (s.batch, 16)).astype("f4")
    return optax.ctc_loss(logits, padding, phones, jnp.zeros(phones.shape)).mean() / 4


def _misheard(params, s):
    """The share of utterances that greedy decoding gets wrong anywhere."""
    frames, phones = (x[1500:] for x in _utterances())
    best = _phone_logits(params, frames).argmax(2)
    emitted = (best > 0) & (best != jnp.pad(best, ((0, 0), (1, 0)))[:, :-1])
    wanted = jnp.take_along_axis(phones, jnp.clip(emitted.cumsum(1) - 1, 0, 3), 1)
    return 1 - jnp.mean((emitted.sum(1) == 4) & jnp.all(~emitted | (best == wanted), 1))


recogniser = Task(
    _init_recogniser,
    _ctc_loss,
    _misheard,
    goal=0.2,
    harm=0.2,
    settings={"attention_gain": 1.0, "conv_bias": 0.0, "noise": 0.0, "softmax_twice": 0.0}
    | {"input_length": 16.0, "batch": 8},
    group="conv1",
)


@functools.cache
def _micrographs(count=900):
    """Noisy 12 x 12 images of two cells under uneven light, with their masks."""
    rng, (x, y) = np.random.default_rng(2), np.mgrid[:12, :12]
    across, down, radius = rng.uniform([1, 1, 1.8], [10, 10, 3.2], (2, count, 3)).T[..., None, None]
    masks = np.any((x - across) ** 2 + (y - down) ** 2 < radius**2, 1)
    level, slope = 0.3 * normal(4, 2, count, 1, 1)
    images = masks + level + slope * (x - 5.5) / 6 + 0.45 * normal(5, count, 12, 12) - 0.25
    return images[..., None].astype("f4"), masks.astype("f4")


def _init_unet(key, s):
    draw = _draws(key)

    def conv(inputs, outputs, size=3):
        fan_in = size * size * inputs
        kernel = s.gain * (2 / fan_in) ** 0.5 * draw(size, size, inputs, outputs)
        kernel = jnp.where(s.constant, s.constant, kernel)
        return {"kernel": kernel, "bias": jnp.zeros(outputs)}

    return {
        "Encoder_0": {"Conv_0": conv(1, 6), "Conv_1": conv(6, 8), "Conv_2": conv(8, 8)},
        "Decoder_0": {"Conv_0": conv(8, 6), "Conv_1": conv(12, 8, 1)},
        "Conv_0": conv(8, 1, 1),
    }


def _conv(layer, x):
    size, side = len(layer["kernel"]), x.shape[1]
    x = jnp.pad(x, ((0, 0), *[(size // 2, size // 2)] * 2, (0, 0)))
    shifts = itertools.product(range(size), repeat=2)
    patches = jnp.concatenate([x[:, i : i + side, j : j + side] for i, j in shifts], 3)
    return patches @ layer["kernel"].reshape(patches.shape[3], -1) + layer["bias"]


def _cell_logits(params, images):
    """A U-Net (Ronneberger and others, 2015) of two levels."""
    encoder, decoder = params["Encoder_0"], params["Decoder_0"]
    skip = jax.nn.relu(_conv(encoder["Conv_0"], images))
    x = skip.reshape(-1, 6, 2, 6, 2, 6).mean((2, 4))
    for layer in (encoder["Conv_1"], encoder["Conv_2"], decoder["Conv_0"]):
        x = jax.nn.relu(_conv(layer, x))
    x = jnp.concatenate([x.repeat(2, 1).repeat(2, 2), skip], 3)
    return _conv(params["Conv_0"], jax.nn.relu(_conv(decoder["Conv_1"], x)))[..., 0]


def _unet_loss(params, key, step, s):
    rows = jax.random.randint(key, (s.batch,), 0, 800)
    images, masks = (jnp.asarray(x)[rows] for x in _micrographs())
    flip = (jnp.arange(s.batch) < s.batch * s.flipped)[:, None, None]
    images = jnp.where(flip[..., None], images[:, :, ::-1], images)
    masks = jnp.where(flip & (s.flip_masks > 0), masks[:, :, ::-1], masks)
    images *= jnp.where(step == s.corrupt_at, 65535, 1)
    losses = optax.sigmoid_binary_cross_entropy(_cell_logits(params, images), masks)
    return jnp.mean(losses * jnp.where(masks, s.cell_weight, 1))


def _missed_overlap(params, s):
    """One minus the intersection over union."""
    images, masks = (x[800:] for x in _micrographs())
    found = _cell_logits(params, images) > 0
    return 1 - jnp.sum(found * masks) / jnp.sum(jnp.maximum(found, masks))


unet = Task(
    _init_unet,
    _unet_loss,
    _missed_overlap,
    goal=0.25,
    harm=0.12,
    settings={"gain": 1.0, "constant": 0.0, "batch": 4}
    | {"flipped": 0.0, "flip_masks": 1.0, "corrupt_at": -1.0, "cell_weight": 1.0},
    group="Encoder_0",
)


@functools.cache
def _fabrics(target, count=2300):
    """Gratings cut into nine 4 x 4 patches, and their classes.

    The source has eight directions. The target has four, each at two finer pitches.
    """
    rng, (x, y) = np.random.default_rng(3 + target), np.mgrid[:12, :12]
    labels = rng.integers(8, size=count)
    kind, phase = labels[:, None, None], rng.uniform(0, 2 * np.pi, (count, 1, 1))
    angle = np.pi * (kind % 4 / 4 + 0.06 if target else kind / 8)
    pitch = 1.2 + 0.7 * (kind // 4) if target else rng.uniform(0.9, 1.7, (count, 1, 1))
    images = np.sin(pitch * (x * np.cos(angle) + y * np.sin(angle)) + phase)
    images += 0.6 * rng.standard_normal(images.shape)
    patches = images.reshape(count, 3, 4, 3, 4).swapaxes(2, 3).reshape(count, 9, 16)
    return patches.astype("f4"), labels.astype("i4")


def _vit_logits(params, patches):
    x = _linear(params["vit"]["patch_embed"]["proj"], patches) + params["vit"]["pos_embed"]
    for block in params["vit"]["blocks"].values():
        qkv = _linear(block["attn"]["qkv"], _layer_norm(block["norm1"], x))
        x += _linear(block["attn"]["proj"], _attend(*jnp.split(qkv, 3, 2)))
        hidden = jax.nn.gelu(_linear(block["mlp"]["fc1"], _layer_norm(block["norm2"], x)))
        x += _linear(block["mlp"]["fc2"], hidden)
    return _linear(params["classifier"], jax.nn.standardize(x.mean(1), algorithm="stable"))


def _fabric_batch(key, target, size=16, examples=2000):
    rows = jax.random.randint(key, (size,), 0, examples)
    return tuple(jnp.asarray(x)[rows] for x in _fabrics(target))


@functools.cache
def _vit_checkpoint():
    """The backbone after 1,200 steps on the source gratings."""
    rng, tx = np.random.default_rng(5), optax.adamw(optax.cosine_decay_schedule(5e-3, 1200))

    def linear(inputs, outputs):
        weight = 0.1 * rng.standard_normal((outputs, inputs), np.float32)
        return {"weight": weight, "bias": np.zeros(outputs, "f4")}

    def block():
        attention = {"qkv": linear(16, 48), "proj": linear(16, 16)}
        mlp = {"fc1": linear(16, 32), "fc2": linear(32, 16)}
        return {"norm1": norm, "attn": attention, "norm2": norm, "mlp": mlp}

    def loss(params, key):
        patches, labels = _fabric_batch(key, False)
        return cross_entropy(_vit_logits(params, patches), labels)

    def step(number, carry):
        params, state = carry
        updates, state = tx.update(jax.grad(loss)(params, jax.random.key(number)), state, params)
        return optax.apply_updates(params, updates), state

    norm = {"weight": np.ones(16, "f4"), "bias": np.zeros(16, "f4")}
    vit = {"patch_embed": {"proj": linear(16, 16)}, "pos_embed": 0.02 * normal(6, 9, 16)}
    vit |= {"blocks": {"0": block()}}
    params = {"vit": vit, "classifier": linear(16, 8)}
    with jax.core.eval_context():
        trained, _ = jax.jit(lambda p: jax.lax.fori_loop(0, 1200, step, (p, tx.init(p))))(params)
        return jax.device_get(trained["vit"])


def _init_vit(key, s):
    head = {"weight": s.head_scale * jax.random.normal(key, (8, 16)), "bias": jnp.zeros(8)}
    params = {"vit": _vit_checkpoint(), "classifier": head}
    return jax.tree.map(lambda x: jnp.asarray(x, s.dtype), params)


def _vit_loss(params, key, step, s):
    patches, labels = _fabric_batch(key, True, s.batch, jnp.int32(s.examples))
    labels = jnp.where(step >= s.relabelled_at, (labels + step) % 8, labels)
    backbone = jax.tree.map(
        lambda x: jnp.where(s.detached, jax.lax.stop_gradient(x), x), params["vit"]
    )
    logits = _vit_logits(params | {"vit": backbone}, patches)
    targets = optax.smooth_labels(jax.nn.one_hot(labels, 8), s.smoothing)
    return optax.softmax_cross_entropy(logits, targets).mean()


def _misgraded(params, s):
    patches, labels = (x[2000:] for x in _fabrics(True))
    return jnp.mean(_vit_logits(params, patches).argmax(1) != labels)


fabric_vit = Task(
    _init_vit,
    _vit_loss,
    _misgraded,
    goal=0.08,
    harm=0.12,
    settings={"rate": 1e-3, "head_scale": 0.02, "dtype": "float32", "batch": 16}
    | {"examples": 2000.0, "relabelled_at": np.inf, "detached": 0.0, "smoothing": 0.0},
    group="vit",
)

_ROWS, _LANES, _REPLAY = 7, 5, 2048


def _init_dqn(key, s):
    draw, widths = _draws(key), (_ROWS * _LANES, s.width, s.width, 3)
    return {
        f"mlp/~/linear_{index}": {"w": s.gain * draw(n, m) / n**0.5, "b": jnp.zeros(m)}
        for index, (n, m) in enumerate(itertools.pairwise(widths))
    }


def _q_values(params, boards):
    """A board is the ball's row and lane, and the paddle's lane."""
    row, lane, paddle = boards.T
    x = jax.nn.one_hot(row * _LANES + lane, _ROWS * _LANES)
    x += jax.nn.one_hot((_ROWS - 1) * _LANES + paddle, _ROWS * _LANES)
    for index in range(3):
        layer = params[f"mlp/~/linear_{index}"]
        x = (jax.nn.relu(x) if index else x) @ layer["w"] + layer["b"]
    return x


def _fall(boards, actions):
    """Catch, as in bsuite: the next boards, the rewards, and which episodes have ended."""
    row, lane, paddle = boards.T
    paddle, ended = jnp.clip(paddle + actions - 1, 0, _LANES - 1), row == _ROWS - 2
    rewards = ended * jnp.where(paddle == lane, 1.0, -1.0)
    return jnp.stack([row + 1, lane, paddle], 1), rewards, ended


def _new_boards(key, count):
    return jax.random.randint(key, (count, 3), 0, jnp.array([1, _LANES, _LANES]))


def _empty_replay(params, key, s):
    boards = _new_boards(key, 8).at[:, 0].set(jnp.arange(8) % (_ROWS - 1))
    replay = jnp.zeros((_REPLAY, 4), "i4")
    return {"boards": boards, "replay": replay, "filled": jnp.int32(0), "target": params}


def _play(params, key, memory, step, s):
    explore, choose, serve = jax.random.split(key, 3)
    boards = memory["boards"]
    actions = jnp.where(
        jax.random.uniform(explore, (8,)) < jnp.maximum(1 - step / 200, s.exploration),
        jax.random.randint(choose, (8,), 0, 3),
        _q_values(params, boards).argmax(1),
    )
    after, _, ended = _fall(boards, actions)
    slots = (8 * step + jnp.arange(8)) % _REPLAY
    sync = step % s.target_period == 0
    return {
        "boards": jnp.where(ended[:, None], _new_boards(serve, 8), after),
        "replay": memory["replay"].at[slots].set(jnp.column_stack([boards, actions])),
        "filled": jnp.minimum(8 * step + 8, _REPLAY),
        "target": jax.tree.map(functools.partial(jnp.where, sync), params, memory["target"]),
    }


def _td_loss(params, key, memory, s):
    batch = memory["replay"][jax.random.randint(key, (s.batch,), 0, memory["filled"])]
    boards, actions = batch[:, :3], batch[:, 3]
    after, rewards, ended = _fall(boards, actions)
    future = _q_values(memory["target"], after).max(1) * (1 - ended * s.mask_terminal)
    taken = _q_values(params, boards)[jnp.arange(s.batch), actions]
    return optax.huber_loss(taken, rewards + s.discount * future).mean()


def _dropped(params, s):
    """The share of balls that the greedy policy misses, over every start."""
    boards = jnp.array(list(itertools.product([0], range(_LANES), range(_LANES))))
    for _ in range(_ROWS - 1):
        boards, rewards, _ = _fall(boards, _q_values(params, boards).argmax(1))
    return jnp.mean(rewards < 0)


catch_dqn = Task(
    _init_dqn,
    _td_loss,
    _dropped,
    goal=0.1,
    harm=0.2,
    settings={"gain": 1.0, "width": 48, "batch": 32, "exploration": 0.1, "target_period": 25.0}
    | {"discount": 0.95, "mask_terminal": 1.0},
    group="mlp/~/linear_0",
    remember=_empty_replay,
    advance=_play,
)


@functools.cache
def _returns(series=500, days=80):
    """Daily returns in per cent from a GJR-GARCH(1, 1) process, and their true variances."""
    variances, shocks = [np.ones(series, "f4")], normal(7, days, series)
    for shock in shocks[:-1]:
        variances.append(0.06 + variances[-1] * (0.76 + (0.07 + 0.24 * (shock < 0)) * shock**2))
    variances = np.array(variances, "f4")
    return 0.05 + variances**0.5 * shocks, variances


def _init_garch(key, s):
    start = jnp.array([0, s.log_omega, -3, -3, s.logit_beta]) + 0.2 * jax.random.normal(key, (5,))
    names = ("log_omega", "log_alpha", "log_gamma", "logit_beta")
    return {"mu": start[0], "volatility": dict(zip(names, start[1:], strict=True))}


def _variances(params, returns):
    """Glosten, Jagannathan and Runkle (1993): falls raise the variance more than rises do."""
    p = params["volatility"]

    def day(variance, shock):
        news = (jnp.exp(p["log_alpha"]) + jnp.exp(p["log_gamma"]) * (shock < 0)) * shock**2
        return jnp.exp(p["log_omega"]) + news + jax.nn.sigmoid(p["logit_beta"]) * variance, variance

    return jax.lax.scan(day, jnp.ones(returns.shape[1]), returns - params["mu"])[1]


def _garch_loss(params, key, step, s):
    returns = jnp.asarray(_returns()[0]).at[40, 17].add(s.bad_quote)
    returns = returns[:, jax.random.randint(key, (s.batch,), 0, 400)]
    returns = jnp.clip(returns, -s.winsorise, s.winsorise)
    returns = jnp.where(s.newest_first, returns[::-1], returns)
    variances = _variances(params, returns)
    return jnp.mean(jnp.log(variances) + (returns - params["mu"]) ** 2 / variances) / 2


def _variance_error(params, s):
    """The root mean square error of the log variance."""
    returns, variances = (x[:, 400:] for x in _returns())
    return jnp.sqrt(jnp.mean(jnp.log(_variances(params, returns) / variances) ** 2))


garch = Task(
    _init_garch,
    _garch_loss,
    _variance_error,
    goal=0.08,
    harm=0.1,
    settings={"rate": 0.03, "log_omega": -1.0, "logit_beta": 0.0, "bad_quote": 0.0}
    | {"winsorise": np.inf, "newest_first": 0.0, "batch": 16},
    group="volatility",
)
