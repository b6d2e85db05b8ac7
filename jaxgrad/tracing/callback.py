"""A call from compiled code to the host, as cheap as each platform allows."""

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jaxgrad.tracing.shards import mesh_of

_Receiver = Callable[..., None]

_thread = threading.local()
callback_p = Primitive("jaxgrad_callback")
callback_p.multiple_results = True
# The primitives that hand values to the host, and get nothing back.
SENDERS = frozenset({"debug_callback", "debug_print", callback_p.name})


def call_host(receive: Callable[[Any], None], tree: Any) -> None:
    """Calls `receive` with a NumPy copy of `tree`. It has no rule for `vmap` or for tangents."""
    leaves, treedef = jax.tree.flatten(tree)

    def with_copies(*buffers: Any) -> None:
        # The buffers are the program's own, and it goes on to overwrite them.
        receive(treedef.unflatten(map(np.array, buffers)))

    callback_p.bind(*map(jnp.asarray, leaves), receive=with_copies)


def _portable(*arrays: jax.Array, receive: _Receiver) -> list[Any]:
    """Passes `arrays` as one array of bytes, since JAX's callback takes its time for each.

    `io_callback` would refuse to run in a vmapped `cond`, and be dropped under `grad`.
    """
    if mesh_of(arrays) is not None:  # Arrays that are sharded differently cannot be joined.
        jax.debug.callback(receive, *arrays)
        return []
    kinds = [(x.dtype, x.shape) for x in arrays]
    parts = [x.ravel().view(np.uint8) for x in arrays]
    ends = np.cumsum([len(part) for part in parts])[:-1]

    def split(joined: jax.Array) -> None:
        pieces = zip(np.split(np.asarray(joined), ends), kinds, strict=True)
        receive(*(x.view(dtype).reshape(shape) for x, (dtype, shape) in pieces))

    jax.debug.callback(split, jnp.concatenate(parts))
    return []


_lower_portably = mlir.lower_fun(_portable)


def _lower_for_cpu(context: mlir.LoweringRuleContext, *operands: Any, receive: _Receiver) -> Any:
    """`jax.debug.callback` turns its buffers into JAX arrays, which costs several tiny steps."""
    devices = context.module_context.axis_context
    if not (isinstance(devices, mlir.ShardingContext) and devices.num_devices == 1):
        return _lower_portably(context, *operands, receive=receive)

    def call(*buffers: np.ndarray) -> tuple[()]:
        _keep_thread_state()
        receive(*buffers)
        return ()

    types: Any = context.avals_in
    mlir.emit_python_callback(context, call, None, operands, types, (), has_side_effect=True)
    return []


def _keep_thread_state() -> None:
    """Python makes a state for XLA's thread on each call and frees it again, which is most of the
    call's cost. One more reference, never given back, keeps it.
    """
    if not hasattr(_thread, "reference"):
        _thread.reference = ctypes.pythonapi.PyGILState_Ensure()


@functools.cache
def _effects() -> Any:
    """Those of `jax.debug.callback`, which every transformation keeps."""
    return jax.make_jaxpr(lambda: jax.debug.callback(lambda: None))().effects


callback_p.def_impl(lambda *arrays, receive: receive(*arrays) or [])
callback_p.def_effectful_abstract_eval(lambda *arrays, receive: ([], _effects()))
# On a TPU, each callback needs a channel of its own.
mlir.register_lowering(callback_p, _lower_portably, cacheable=False)
mlir.register_lowering(callback_p, _lower_for_cpu, platform="cpu")
