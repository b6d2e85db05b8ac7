"""`jaxgrad demo`."""

import argparse
from collections.abc import Sequence

from jaxgrad.cli.demo import run_demo


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    parser = argparse.ArgumentParser(prog="jaxgrad", description="Gradient diagnostics for JAX.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("demo", help="train a sick transformer, diagnose it and fix it")
    parser.parse_args(arguments)
    run_demo()
    return 0
