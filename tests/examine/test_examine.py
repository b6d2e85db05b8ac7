"""`examine` from end to end. Each call compiles its own programs, so each test asks much of one."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx

import jaxgrad
from jaxgrad import Examination, examine
from tests.examine.problems import (
    LABELS,
    VALUES,
    X,
    batches,
    classify,
    cross_entropy,
    faults,
    init,
    mlp,
    regress,
)

DATA = batches(X, LABELS)


def checks(exam):
    return {check.name: check for check in exam.checks}


class Net(nnx.Module):
    def __init__(self, rngs):
        self.hidden, self.out = nnx.Linear(4, 8, rngs=rngs), nnx.Linear(8, 3, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(8, rngs=rngs), nnx.Dropout(0.1, rngs=rngs)

    def __call__(self, x):
        logits = self.out(self.dropout(nnx.relu(self.norm(self.hidden(x)))))
        return nnx.softmax(logits)


@pytest.fixture(scope="module")
def double_softmax():
    def arrays():
        return [np.array(x) for x in jax.tree.leaves(nnx.state(model, nnx.Not(nnx.RngKey)))]

    model = Net(nnx.Rngs(0))
    before, optimizer = arrays(), nnx.Optimizer(model, optax.adam(3e-2), wrt=nnx.Param)
    exam = examine(
        lambda model, batch: (cross_entropy(model(batch[0]), batch[1]), {"note": "aux"}),
        model,
        itertools.cycle(DATA),
        optimizer=optimizer,
        has_aux=True,
    )
    np.testing.assert_equal(arrays(), before)
    return exam


def test_a_double_softmax_is_named_with_its_line_and_its_repair(double_softmax):
    assert faults(double_softmax) == ["limiting-activation"]
    finding, repair = double_softmax.findings[0], double_softmax.repairs[0]
    assert (double_softmax.health, finding.kind) == ("critical", "objective")
    assert finding.source.code == "return nnx.softmax(logits)"
    # The best probabilities are (1, 0, 0), which the loss takes for logits.
    assert finding.evidence["floor"] == pytest.approx(np.log(np.e + 2) - 1, rel=1e-3)
    assert repair.confirmed
    assert repair.repaired.score < finding.evidence["floor"] < repair.original.score
    assert double_softmax.advice.rate_factor is None


def test_an_examination_prints_and_is_stored(double_softmax, tmp_path):
    assert Examination.from_json(double_softmax.to_json()) == double_softmax
    assert str(double_softmax).startswith("CRITICAL a fault in the loss")
    double_softmax.to_html(tmp_path / "exam.html")
    for page in (double_softmax._repr_html_(), (tmp_path / "exam.html").read_text("utf-8")):
        assert "limiting-activation" in page
    with pytest.raises(ValueError, match="not a jaxgrad examination"):
        Examination.from_json("{}")


def test_trials_and_the_critical_rate_match_gradient_descent_by_hand():
    def loss_fn(w, _):
        # As an ODE solver does, it raises an error once the parameters are wild.
        w = eqx.error_if(w, jnp.abs(w).max() > 1e4, "too stiff")
        return jnp.mean((X @ w - VALUES) ** 2)

    rate, x = 10.0, np.float64(X)
    exam = examine(loss_fn, jnp.zeros(4), [None], optimizer=optax.sgd(rate))
    assert faults(exam)[0] == "rate-too-high"
    advised = next(trial for trial in exam.trials if trial.factor == exam.advice.rate_factor)
    w, losses, hessian = np.zeros(4), [], 2 * x.T @ x / len(x)
    for _ in advised.losses:
        losses.append(np.mean((x @ w - VALUES) ** 2))
        w -= rate * advised.factor * 2 * x.T @ (x @ w - VALUES) / len(x)
    np.testing.assert_allclose(advised.losses, losses, rtol=1e-3, atol=1e-6)
    assert losses[-1] < 0.1 * losses[0]
    gradient = x.T @ VALUES
    critical = 2 * gradient @ gradient / (gradient @ hessian @ gradient) / rate
    assert checks(exam)["sharpness"].numbers["critical_factor"] == pytest.approx(critical, rel=0.15)


@pytest.mark.slow
def test_unscaled_inputs_come_before_the_rate_that_they_upset():
    def loss_fn(model, batch):
        key, step = batch
        x = 300 * jax.random.normal(jax.random.fold_in(key, step), (16, 4))
        return jnp.mean((jax.vmap(model)(x) - x[:, 0] / 300) ** 2)

    key = jax.random.key(0)
    steps = ((key, step) for step in itertools.count())
    exam = examine(
        loss_fn, eqx.nn.MLP(4, "scalar", 8, 1, key=key), steps, optimizer=optax.sgd(0.05)
    )
    assert faults(exam) == ["unscaled-inputs"]
    assert exam.findings[0].evidence["original"] > 3 * exam.findings[0].evidence["repaired"]


class Block(linen.Module):
    @linen.compact
    def __call__(self, x, _):
        return x + linen.tanh(linen.Dense(4, dtype=jnp.bfloat16)(x)), None


@pytest.mark.slow
def test_a_scanned_rematerialised_bfloat16_model_is_healthy_within_its_budget():
    axes = {"variable_axes": {"params": 0}, "split_rngs": {"params": True}, "length": 2}
    blocks = linen.scan(linen.remat(Block), **axes)()

    def loss_fn(params, batch):
        x, _ = blocks.apply(params["blocks"], batch[0].astype(jnp.bfloat16), None)
        return cross_entropy(mlp(params["head"], x), batch[1])

    shapes = jax.eval_shape(blocks.init, jax.random.key(0), jnp.bfloat16(X), None)
    weights = jax.tree.map(lambda x: X.ravel()[: x.size].reshape(x.shape) / 3, shapes)
    params = {"blocks": weights, "head": init(4, 3)}
    exam = examine(loss_fn, params, DATA, optimizer=optax.adam(2e-2), budget=300)
    assert (exam.health, faults(exam)) == ("healthy", [])
    assert 100 < exam.evaluations <= 300
    assert [name[-3:] for name in exam.layers] == ["[0]", "[1]", "0/w"]
    assert exam.trials[0].losses[0] == pytest.approx(
        float(jax.jit(loss_fn)(params, DATA[0])), rel=2e-2
    )


@pytest.mark.slow
def test_shuffled_labels_on_an_explicit_mesh():
    mesh = jax.make_mesh((2,), ("data",), (jax.sharding.AxisType.Explicit,))
    with jax.set_mesh(mesh):
        data = jax.device_put(
            batches(X, np.random.default_rng(0).permutation(VALUES)), jax.P("data")
        )
        params = jax.device_put(init(4, 1), jax.P())
        exam = examine(regress, params, data, optimizer=optax.sgd(0.05))
    assert faults(exam) == ["unrelated-targets"]
    assert not any(leaf.is_deleted() for leaf in jax.tree.leaves((params, data)))


def policy_loss(params, key):
    log_policy = jax.nn.log_softmax(params["logits"] * jnp.ones((32, 1)))
    actions = jax.random.categorical(key, log_policy)
    return jnp.mean(log_policy[jnp.arange(32), actions] * (actions - 1.0))


@pytest.mark.slow
def test_a_surrogate_gets_no_rate_and_a_metric_finds_its_sign():
    keys = [np.array([0, step], np.uint32) for step in range(40)]
    problem = policy_loss, {"logits": np.zeros(3, np.float32)}, keys
    blind = examine(*problem, optimizer=optax.sgd(0.1))
    assert blind.advice.rate_factor is None
    assert "metric=" in checks(blind)["rate"].reason
    judged = examine(*problem, optimizer=optax.sgd(0.1), metric=lambda p: -p["logits"][2])
    assert (faults(judged), judged.scored_by) == (["loss-opposes-metric"], "metric")


@pytest.mark.slow
def test_a_faint_boundary_term_is_named_with_its_line():
    def loss_fn(params, batch):
        def u(x):
            return mlp(params, x[None])[0]

        residual = jax.vmap(jax.grad(jax.grad(u)))(batch[0]) + 10 * jnp.sin(np.pi * batch[0])
        edges = jax.vmap(u)(jnp.array([0.0, 1.0]))
        return jnp.mean(residual**2) + 1e-3 * jnp.mean(edges**2)

    exam = examine(loss_fn, init(1, 8, 1), batches(X[:, 0] % 1), optimizer=optax.adam(3e-2))
    assert faults(exam) == ["drowned-term"]
    assert "edges**2" in exam.findings[0].source.code


@pytest.mark.slow
def test_decay_after_the_rate_is_measured_and_taken_out():
    late = optax.chain(optax.adam(1e-2), optax.add_decayed_weights(-0.03))
    exam = examine(classify, init(4, 3), DATA, optimizer=late, ignore="dominant-decay")
    assert faults(exam) == ["heavy-decay"]
    assert exam.findings[0].evidence["share"] == pytest.approx(0.03, rel=1e-3)


@pytest.mark.slow
def test_a_model_with_nothing_left_to_learn_is_healthy():
    noisy = VALUES + np.float32(np.random.default_rng(1).normal(size=len(X)) / 2)
    best = np.float32(np.linalg.lstsq(X, noisy)[0])
    params = [{"w": best[:, None], "b": np.zeros(1, np.float32)}]
    ending = optax.sgd(optax.cosine_decay_schedule(1e-3, 50))
    exam = examine(regress, params, batches(X, noisy), optimizer=ending)
    assert (exam.health, faults(exam)) == ("healthy", [])


@pytest.mark.slow
def test_a_checkpoint_resumes_and_its_watcher_is_heard(tmp_path):
    params, tx = init(4, 3), jaxgrad.watch(optax.sgd(0.1, momentum=0.9), history=8)
    ones = jax.tree.map(np.ones_like, params)
    _, state = jax.jit(tx.update)(ones, tx.init(params), params, value=np.nan)
    with jaxgrad.Recorder(tmp_path / "run.jsonl") as sink:
        tx = jaxgrad.watch(optax.sgd(0.1, momentum=0.9), history=8, sink=sink)
        exam = examine(classify, params, DATA, optimizer=tx, opt_state=state, budget=40)
    assert not any('"state"' in file.read_text() for file in tmp_path.iterdir())
    assert checks(exam)["checkpoint"].status == "failed"
    grads = jax.jit(jax.grad(classify))(params, DATA[0])
    moved = jax.tree.map(lambda p, g: p - 0.1 * (g + 0.9), params, grads)
    (given,) = (trial for trial in exam.trials if trial.factor == 1)
    assert given.losses[1] == pytest.approx(float(jax.jit(classify)(moved, DATA[1])), rel=1e-4)


def test_a_nan_is_traced_to_its_line_and_a_small_budget_skips_the_trials():
    def loss_fn(params, batch):
        return jnp.sqrt(jnp.sum((params - params[:, None]) ** 2, -1)).mean()

    exam = examine(loss_fn, X[:3], [None], budget=2)
    assert faults(exam) == ["nonfinite-operation"]
    assert "jnp.sqrt" in exam.findings[0].source.code
    assert "budget" in checks(exam)["rate"].reason
    quiet = examine(loss_fn, X[:3], [None], budget=2, ignore=["nonfinite-operation"])
    assert (quiet.findings, quiet.health) == ((), "unknown")


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"loss_fn": lambda p, b: mlp(p, b[0])}, TypeError, r"scalar.*shape \(16, 3\)"),
        ({"loss_fn": lambda p, b: (classify(p, b), {})}, TypeError, "has_aux=True"),
        ({"has_aux": True}, TypeError, r"\(loss, aux\)"),
        ({"batches": iter(())}, ValueError, "empty"),
        ({"batches": {"x": X}}, TypeError, "in a list"),
        ({"params": {"steps": 3}}, ValueError, "nothing to train"),
        ({"optimizer": optax.adam}, TypeError, "Build it first"),
        ({"optimizer": optax.adam(1), "opt_state": ()}, ValueError, "not a state"),
        ({"budget": 0}, ValueError, "budget"),
        ({"ignore": ["rate-to-low"]}, ValueError, "rate-too-low"),
    ],
)
def test_a_misuse_says_what_to_do(changes, error, words):
    with pytest.raises(error, match=words):
        examine(**{"loss_fn": classify, "params": init(4, 3), "batches": DATA} | changes)
