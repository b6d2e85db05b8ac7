"""What to do when an experiment raises."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any

import jax


class once[Result](functools.cached_property[Result]):
    """A cached property that also keeps its error, so that no check pays for it again."""

    def __get__(self, instance: Any, owner: Any = None) -> Result:  # pyright: ignore
        errors = vars(instance).setdefault("_errors", {}) if instance else {}
        if self.attrname in errors:
            raise errors[self.attrname]
        try:
            return super().__get__(instance, owner)
        except Exception as error:
            errors[self.attrname] = error
            raise


def unless_it_fails[Result](run: Callable[[], Result]) -> Result | None:
    """`None` if a program that has run before now raises, as an ODE solver does on a wild model."""
    with _silenced("jax"), contextlib.suppress(jax.errors.JaxRuntimeError, ValueError):
        return jax.block_until_ready(run())
    return None


@contextlib.contextmanager
def _silenced(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
