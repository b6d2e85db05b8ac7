"""The batches of cases, in the order in which they were written."""

from benchmarks.zoo.cases import (
    digits,
    eighth,
    eleventh,
    fields,
    fifth,
    fourth,
    ninth,
    second,
    seventh,
    sixth,
    tenth,
    third,
)

_EARLIER = (digits, fields, second, third, fourth, fifth, sixth, seventh, eighth, ninth)
BATCHES = {batch.__name__.rpartition(".")[2]: batch for batch in (*_EARLIER, tenth, eleventh)}
HEALTHY = {name: case for batch in BATCHES.values() for name, case in batch.HEALTHY.items()}
FAULTY = {name: case for batch in BATCHES.values() for name, case in batch.FAULTY.items()}


def setup_of(name):
    """What to train for a healthy case or a fault."""
    fault = FAULTY.get(name)
    return HEALTHY[fault.twin].but(**fault.changes) if fault else HEALTHY[name]
