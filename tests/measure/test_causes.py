import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import optimistix
import pytest

from jaxgrad import find_nonfinite

X = np.float32([2, 0, -3])
INDEFINITE, SINGULAR = np.float32([[1, 2], [2, 1]]), np.float32([[1, 2], [2, 4]])


def cross_entropy(logits):
    return optax.softmax_cross_entropy_with_integer_labels(logits, np.array([1, 2, 3]))


@pytest.mark.parametrize(
    ("fn", "x", "operation", "phase", "words"),
    [
        (jnp.sqrt, X, "sqrt", "forward", "input is -3 at [2], but must be at least 0"),
        (jnp.arccos, 1.001, "acos", "forward", "input is 1.001, but must be within [-1, 1]"),
        (jnp.arccos, -1.0, "acos", "backward", "infinite at -1 and 1. Its input is -1"),
        (lambda x: 5 / x, X, "div", "forward", "5 / 0 at [1], a division by zero"),
        (lambda x: x**0.5, X, "pow", "forward", "-3 ** 0.5 at [2], a fractional power"),
        (lambda x: x**-2, X, "integer_pow", "forward", "0 ** -2 at [1], a negative power of zero"),
        (lambda x: jnp.exp(50 * x), X, "exp", "forward", "exp(100) at [0], which overflows"),
        (lambda x: 1 / (1 + jnp.exp(50 * x)), X, "exp", "backward", "below 88.7"),
        (jnp.float16, 1e5, "convert_element_type", "forward", "1e+05, which overflows float16"),
        (lambda x: x @ x, np.float16([300, 1]), "dot_general", "forward", "reach 300 and 300"),
        (lambda x: jnp.std(0 * x), X, "sqrt", "backward", "infinite at 0. Its input is 0"),
        (lambda x: jnp.arctan2(x, x), X, "atan2", "backward", "undefined at (0, 0)"),
        (lambda x: jnp.var(x, ddof=3), X, "constant", "forward", "no more entries than `ddof`"),
        (lambda x: X @ jnp.where(x == 0, -np.inf, x), X, "dot_general", "forward", "that by 0"),
        (cross_entropy, np.eye(3), "gather", "forward", "ndex 3 is out of range for size 3"),
        (lambda x: jnp.take(x, np.array([-5])), X, "gather", "forward", "ndex -5 is out of range"),
        (jnp.linalg.cholesky, INDEFINITE, "cholesky", "forward", "eigenvalues run from -1 to 3"),
        (jnp.linalg.inv, SINGULAR, "triangular_solve", "forward", "matrix is singular"),
        (lambda a: jnp.linalg.slogdet(a)[1], SINGULAR, "log", "forward", "is singular"),
        (lambda a: jnp.linalg.eigh(a)[1], 7 * np.eye(2), "eigh", "backward", "7 occurs twice"),
        (lambda a: jnp.linalg.svd(a)[0], 7 * np.eye(2), "svd", "backward", "7 occurs twice"),
        (lambda a: jnp.linalg.qr(a)[0], np.diag([1.0, 0]), "qr", "backward", "rank is 1 of 2"),
    ],
)
def test_each_operation_says_its_own_cause(fn, x, operation, phase, words):
    origin = find_nonfinite(lambda x: fn(x), x)
    assert (origin.operation, origin.phase, origin.file) == (operation, phase, __file__)
    assert words in origin.detail
    assert "where" not in origin.detail


def test_where_is_named_only_if_it_discards_the_bad_entry():
    def discards(x):
        roots = jnp.sqrt(x * x)
        return jnp.where(x != 0, roots, 0)

    def discards_another(x):
        return jnp.where(x < 1, jnp.sqrt(x * x), 0)

    origin = find_nonfinite(discards, X)
    assert f"`where` at {__file__}:{origin.line + 1} discards" in origin.detail
    assert "where" not in find_nonfinite(discards_another, X).detail


def square(t, y, rate):
    return rate * y**2


def root(t, y, rate):
    return -3 * rate * jnp.sqrt(y)


ADAPTIVE = {"stepsize_controller": diffrax.PIDController(1e-5, 1e-5)}


@pytest.mark.parametrize(
    ("field", "options", "words"),
    [
        (square, {}, "overflows float32"),
        (square, ADAPTIVE | {"throw": False, "saveat": diffrax.SaveAt(ts=[2.0])}, "blows up"),
        pytest.param(root, ADAPTIVE, "must be at least 0", marks=pytest.mark.slow),
    ],
    ids=["fixed steps", "adaptive steps", "rejected steps"],
)
def test_an_ode_that_has_no_solution(field, options, words):
    def solve(rate):
        term, solver = diffrax.ODETerm(field), diffrax.Tsit5()
        return diffrax.diffeqsolve(term, solver, 0, 2, 0.01, jnp.ones(()), rate, **options).ys

    origin = find_nonfinite(solve, 1.0)
    assert (origin.function, origin.line) == (field.__name__, field.__code__.co_firstlineno + 1)
    assert words in origin.detail
    if not options:
        # The solution is 1 / (1 - t).
        assert origin.iterations[0] * 0.01 == pytest.approx(1, abs=0.03)


def test_a_newton_step_that_leaves_the_domain():
    def solve(a):
        newton = optimistix.Newton(1e-5, 1e-5)
        return optimistix.root_find(lambda y, a: jnp.log(y) + a, newton, jnp.float32(5), a).value

    origin = find_nonfinite(solve, 3.0)
    assert (origin.operation, origin.iterations) == ("log", (1,))
    assert f"input is {5 - 5 * (np.log(5) + 3):.4g}" in origin.detail


def test_a_failed_check_in_a_loop_is_reported_with_its_line():
    def run(x):
        return jax.lax.fori_loop(0, 20, lambda i, x: eqx.error_if(x, i == 11, "Too late."), x)

    origin = find_nonfinite(run, 1.0)
    assert (origin.operation, origin.kind, origin.iterations) == ("check", "error", (11,))
    assert origin.detail.endswith("Too late.") and "error_if" in origin.code
