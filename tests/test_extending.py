"""The three additions in `docs/architecture.md` work as that page says."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ADDITION = re.compile(r"```py\n# (\S+), listed as `(\S+)` in `(\w+)`\n(.*?)```", re.DOTALL)

PROGRAM = """
import flax.serialization as flax, jax, jax.numpy as jnp, optax, jaxgrad

tx = jaxgrad.watch(optax.adam(0.1), history=4, histogram=True, name="main", probes=2)
grads = {"w": jnp.array([1.0, 7.0])}
state = flax.from_bytes(tx.init(grads), open(CHECKPOINT, "rb").read())
state = jax.lax.fori_loop(1, 31, lambda n, s: tx.update({"w": n * grads["w"]}, s)[1], state)
recorder = jaxgrad.Recorder(on_finding=lambda finding: None)
recorder.record(state)
report = jaxgrad.Report.from_json(recorder.run.report().to_json())
print(f"{report.layers['w'].crest_factor:.3f} {jaxgrad.tree_stats(grads)['w'].crest_factor:.3f}")
print(*(finding.evidence["steps"] for finding in report.findings if finding.rule == "rising-norm"))
"""


@pytest.mark.slow
def test_a_statistic_a_signal_and_a_rule_are_a_file_and_an_entry_each(tmp_path):
    shutil.copytree(ROOT / "jaxgrad", tmp_path / "jaxgrad")
    additions = ADDITION.findall((ROOT / "docs" / "architecture.md").read_text("utf-8"))
    assert len(additions) == 3
    for path, entry, name, source in additions:
        (tmp_path / path).write_text(source)
        listing = (tmp_path / path).with_name("__init__.py")
        end = re.compile(rf"^({name}\b[^\n]*\(\n.*?)^\)", re.DOTALL | re.MULTILINE)
        imported = rf"from . import {Path(path).stem}\n\1    {entry},\n)"
        listing.write_text(end.sub(imported, listing.read_text()))
    checkpoint = f"CHECKPOINT = {str(ROOT / 'tests/data/watch_state_v2.msgpack')!r}"
    command = [sys.executable, "-W", "ignore", "-c", checkpoint + PROGRAM]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert printed.splitlines() == ["1.400 1.400", "30.0"]
