"""Gives the operations of a user's derivative rule their own source lines.

JAX traces such a rule under the traceback of the call that it differentiates, and has no switch for
that. The tests of `find_nonfinite` on custom derivatives fail if what this relies on changes.
"""

from typing import Any

from jax.extend import linear_util, source_info_util
from jax.extend.core import Jaxpr

from jaxgrad.tracing.source import is_user_file

# `None` would keep the current traceback. Given an empty one, JAX takes a fresh one per operation.
_NO_TRACEBACK: Any = ()


def with_own_lines(body: Jaxpr) -> Jaxpr:
    """`body`, with every rule that the user wrote traced under its own lines."""
    rewritten: dict[int, Any] = {}

    def rewrite(value: Any) -> Any:
        if isinstance(value, linear_util.WrappedFun):
            return _detached(value) if is_user_file(value.debug_info.func_filename or "") else value
        if type(value) is tuple:
            parts = tuple(map(rewrite, value))
            return value if all(a is b for a, b in zip(parts, value, strict=True)) else parts
        if isinstance(value, Jaxpr) and id(value) not in rewritten:
            rewritten[id(value)] = rewrite_body(value)
        return rewritten.get(id(value), value)

    def rewrite_body(body: Jaxpr) -> Jaxpr:
        eqns, is_changed = [], False
        for eqn in body.eqns:
            params = {key: rewrite(value) for key, value in eqn.params.items()}
            is_same = all(params[key] is value for key, value in eqn.params.items())
            eqns.append(eqn if is_same else eqn.replace(params=params))
            is_changed |= not is_same
        # JAX's caches know a body by its identity.
        if not is_changed:
            return body
        return body.replace(eqns=eqns)

    return rewrite(body)


def _detached(rule: linear_util.WrappedFun) -> linear_util.WrappedFun:
    def call(*args: Any) -> Any:
        with source_info_util.user_context(_NO_TRACEBACK):
            try:
                return rule.call_wrapped(*args)
            except Exception as error:
                raised = error  # On its way out, the context would try to read the traceback.
        raise raised

    return linear_util.wrap_init(call, debug_info=rule.debug_info)
