"""Imports an optional library, or says how to install it."""

import importlib
from types import ModuleType

_PACKAGES = {"plot": "altair vl-convert-python", "pandas": "pandas", "wandb": "wandb"}


def require(module: str, extra: str) -> ModuleType:
    """Imports `module`, which needs the libraries of `extra`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, which is not installed. {install_hint(extra)}",
            name=error.name,
        ) from None


def install_hint(extra: str) -> str:
    """The sentence that names the install command."""
    return (
        f'Run `pip install {_PACKAGES[extra]}`, or `pip install ".[{extra}]"` in a jaxgrad clone.'
    )
