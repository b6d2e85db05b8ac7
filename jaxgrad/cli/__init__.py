"""The command line. It is a front, like `Report` and `Run`: nothing imports it."""

from jaxgrad.cli.commands import main

__all__ = ["main"]
