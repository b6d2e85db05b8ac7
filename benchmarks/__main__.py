"""`python -m benchmarks [NAME ...]` prints the tables of the docs. Run nothing else beside it."""

import argparse
import importlib
import multiprocessing
import platform

import jax

BENCHMARKS = {
    "kernel": "stats.kernel",
    "variants": "stats.variants",
    "levanter": "stats.levanter",
    "sharded": "stats.sharded",
    "step": "step.watched",
    "batch": "step.by_batch",
    "compile": "step.compiling",
    "small": "small.steps",
    "loop": "small.python_loop",
    "leaves": "small.many_leaves",
    "tracing": "tracing.main",
    "pages": "pages.main",
    "compare": "compare.main",
    "guard": "guard.main",
    "sink": "sink.main",
    "probes": "step.probes",
    "host": "host.main",
    "7b": "large.main",
    "zoo": "zoo.score.main",
    "remedies": "zoo.advice.remedies",
    "examine": "examine.score.main",
    "examine-rates": "examine.rates.main",
    "examine-time": "examine.timing.main",
    "rates": "zoo.advice.learning_rates",
    "clipping": "zoo.advice.clipping",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; all by default")
    names = parser.parse_args().names or BENCHMARKS
    if unknown := {*names} - {*BENCHMARKS}:
        parser.error(f"unknown: {', '.join(unknown)}. Choose from {', '.join(BENCHMARKS)}.")
    print(f"JAX {jax.__version__}, Python {platform.python_version()}", flush=True)
    for name in names:
        module, _, function = BENCHMARKS[name].rpartition(".")
        target = getattr(importlib.import_module(f"benchmarks.{module}"), function)
        # A process each: some need their own device count, and none may inherit a warm cache.
        process = multiprocessing.get_context("spawn").Process(target=target)
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(f"{name} failed")
