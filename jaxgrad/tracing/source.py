"""Where in the user's code an equation comes from."""

import functools
import os
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.extend import source_info_util
from jax.extend.core import JaxprEqn

_LIBRARIES = frozenset(
    {"jax", "jaxlib", "flax", "optax", "equinox", "haiku", "chex", "jaxtyping", "beartype", "numpy"}
    | {"diffrax", "optimistix", "lineax", "jaxopt", "numpyro", "blackjax", "distrax", "rlax"}
    | {"einops", "opt_einsum", "tensorflow_probability", "typeguard"}
)
_PACKAGE = Path(__file__).parents[1]
_INSTALL_FOLDERS = frozenset({"site-packages", "dist-packages"})
_SCOPE = type(source_info_util.new_name_stack("scope").stack[0])


class Place(NamedTuple):
    """The user's line behind an equation, and the calls and loops around it."""

    file: str
    line: int
    function: str
    scopes: tuple[str, ...] = ()
    iterations: tuple[int, ...] = ()
    linearized: bool = False  # whether it is being differentiated
    transposed: bool = False  # whether it is part of a backward pass
    callee: str | None = None  # the library function that the line calls

    def enter(self, eqn: JaxprEqn) -> Place:
        """The place of `eqn`, an equation in a body that is called from this place."""
        traceback = eqn.source_info.traceback
        inner = self.at(traceback.frames if traceback else ())
        scopes = [entry.name for entry in eqn.source_info.name_stack.stack if _is_scope(entry)]
        return inner._replace(
            callee=inner.callee or _called(eqn),
            scopes=(*self.scopes, *scopes),
            linearized=self.linearized or "jvp" in transforms_of(eqn),
            transposed=self.transposed or "transpose" in transforms_of(eqn),
        )

    def at(self, frames: Iterable[Any]) -> Place:
        """This place, moved to the innermost of `frames` that is the user's."""
        callee = None
        for frame in frames:
            name = frame.function_name
            if is_user_file(frame.file_name):
                return self._replace(
                    file=frame.file_name, line=frame.line_num, function=name, callee=callee
                )
            # Wrappers such as `jit` are methods or closures.
            callee = name if name.isidentifier() else None
        return self

    def in_iteration(self, index: int) -> Place:
        return self._replace(iterations=(*self.iterations, index))


def transforms_of(eqn: JaxprEqn) -> set[str]:
    """The transformations that made `eqn`, such as `jvp` and `transpose`."""
    return {entry.name for entry in eqn.source_info.name_stack.stack if not _is_scope(entry)}


def _called(eqn: JaxprEqn) -> str | None:
    return eqn.params["name"].lstrip("_") if eqn.primitive.name == "jit" else None


def _is_scope(entry: Any) -> bool:
    return isinstance(entry, _SCOPE)


@functools.cache
def is_user_file(file: str) -> bool:
    """Whether `file` belongs to neither Python, jaxgrad nor a well-known library."""
    path = Path(os.path.abspath(file))
    if path.is_relative_to(_PACKAGE / "cli"):
        return True  # The demo stands in for a user.
    if path.is_relative_to(_PACKAGE) or not file or file.startswith("<frozen"):
        return False
    for folder, package in zip(path.parts, path.parts[1:], strict=False):
        if folder in _INSTALL_FOLDERS:
            # The user's own model may be an installed package too.
            return package not in _LIBRARIES
    roots = (Path(jax.__file__).parent, sysconfig.get_path("stdlib"))
    return not any(map(path.is_relative_to, roots))
