"""A program rerun from its flat graph is the same function, with the same gradient."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxgrad.tracing.callback import call_host
from jaxgrad.tracing.loss.opening import open_program
from jaxgrad.tracing.loss.replay import replay

X = np.linspace(-1, 1, 3, dtype=np.float32)


def scanned(fn, reverse):
    def run(x):
        last, each = jax.lax.scan(lambda c, row: (fn(c) * row, c + x), x, X + 2, reverse=reverse)
        return last + X @ each

    return run


WRAPPERS = [
    jax.jit,
    jax.checkpoint,
    lambda fn: scanned(fn, reverse=False),
    lambda fn: scanned(fn, reverse=True),
    lambda fn: lambda x: jax.nn.relu(fn(x)) + x,
    # The branch that is not taken is NaN, and so is its gradient.
    lambda fn: lambda x: jax.lax.cond(x[0] < 1e6, fn, lambda x: jnp.sqrt(-1 - x**2), x),
]


@settings(max_examples=8)
@given(st.lists(st.sampled_from(WRAPPERS), min_size=2, max_size=3))
def test_an_edit_at_any_depth_equals_the_edited_function(wrappers):
    def build(inner):
        for wrap in wrappers:
            inner = wrap(inner)
        return lambda x: inner(x).sum()

    flow = open_program(jax.make_jaxpr(build(jnp.sin))(X))
    edits = [(o.output, lambda x, _: x / 2) for o in flow.operations if o.name == "sin"]

    def edited(x):
        return replay(flow, flow.outputs, {flow.inputs[0]: x}, edits)[0]

    both = (edited, build(lambda x: jnp.sin(x) / 2))
    actual, expected = jax.jit(lambda x: [jax.value_and_grad(fn)(x) for fn in both])(X)
    np.testing.assert_allclose(np.hstack(actual), np.hstack(expected), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("send", [jax.debug.callback, call_host])
def test_a_branch_that_is_not_taken_sends_nothing_to_the_host(send):
    sent = []

    def fn(x):
        return jax.lax.cond(x[0] > 0, lambda: send(sent.append, x) or x, lambda: -x)

    flow = open_program(jax.make_jaxpr(fn)(X))
    run = jax.jit(lambda x: replay(flow, flow.outputs, {flow.inputs[0]: x}, [])[0])
    jax.block_until_ready([run(X), run(-X)])
    jax.effects_barrier()
    np.testing.assert_array_equal(sent, [-X])
