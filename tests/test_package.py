import ast
import subprocess
import sys
from pathlib import Path

import jaxgrad

PACKAGE = Path(jaxgrad.__file__).parent
LAYERS = ["measure", "optim", "records", "diagnose", "view"]


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_point_down_the_layers_and_never_into_private_jax():
    for height, layer in enumerate(LAYERS):
        for path in (PACKAGE / layer).rglob("*.py"):
            for module in imported_modules(path):
                package, *inside = module.split(".")
                assert package != "jaxgrad" or inside[0] in LAYERS[: height + 1], (path, module)
                assert "_src" not in inside, (path, module)


def test_import_loads_no_optional_library_and_starts_no_backend():
    script = (
        "import sys, jax, jaxgrad; jax.config.update('jax_num_cpu_devices', 3); "
        "print(*{'flax', 'altair', 'pandas', 'wandb', 'matplotlib'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
