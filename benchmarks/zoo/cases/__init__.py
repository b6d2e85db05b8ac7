"""The batches of cases, in the order in which they were written."""

import importlib

_NAMES = (
    *("digits", "fields", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth"),
    *(
        "ninth",
        "tenth",
        "eleventh",
        "twelfth",
        "thirteenth",
        "fourteenth",
        "fifteenth",
        "sixteenth",
    ),
)
BATCHES = {name: importlib.import_module(f"{__name__}.{name}") for name in _NAMES}
HEALTHY = {name: case for batch in BATCHES.values() for name, case in batch.HEALTHY.items()}
FAULTY = {name: case for batch in BATCHES.values() for name, case in batch.FAULTY.items()}


def setup_of(name):
    """What to train for a healthy case or a fault."""
    fault = FAULTY.get(name)
    return HEALTHY[fault.twin].but(**fault.changes) if fault else HEALTHY[name]
