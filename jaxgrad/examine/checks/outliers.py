"""Single examples that make most of their batch's gradient."""

import numpy as np

from jaxgrad.examine.experiments import Experiments
from jaxgrad.examine.question import Answer, CannotRun, Fault, Question, Suspicion
from jaxgrad.examine.survey import Survey

LEAST_EXAMPLES = 8
USUAL_QUANTILE = 0.9
DOMINANT = 10  # times the usual gradient norm
FAR = 15  # times the usual distance of an example's data from the median
MOST_NAMED = 5

OUTLIERS = Fault(
    "dominant-examples",
    "data",
    "Look at those examples: a marker for a missing value, or another unit, is the usual cause. "
    "Drop or mend them, or use a robust loss such as `optax.huber_loss`.",
)


def ask(experiments: Experiments) -> Answer:
    head, batches = experiments.loss.main_head, experiments.loss.batches
    count = head.output.shape[0] if head and head.output.shape else 0
    if count < LEAST_EXAMPLES:
        raise CannotRun(f"No output with a row for {LEAST_EXAMPLES} or more examples was found.")
    surveys = dict(enumerate(experiments.surveys))
    distances = _distances(experiments, count)
    farthest = int(distances.max(1).argmax())
    if farthest not in surveys and distances.max() > FAR:
        surveys[farthest] = experiments.surveyor(batches.every[farthest])
    norms = {
        batch: _gradient_norms(experiments, survey, count) for batch, survey in surveys.items()
    }
    usual = np.nanquantile(list(norms.values()), USUAL_QUANTILE)
    if not usual > 0:
        raise CannotRun("Too few examples have a finite gradient above zero.")
    ranked = sorted(
        ((ratio, batch, row) for batch in norms for row, ratio in enumerate(norms[batch] / usual)),
        key=lambda entry: -np.nan_to_num(entry[0]),
    )
    ratio, batch, row = ranked[0]
    numbers = {"ratio": ratio, "batch": batches.positions[batch], "example": row}
    summary = f"The largest gradient of an example is {ratio:.3g} times the usual."
    dominant = [entry for entry in ranked[:MOST_NAMED] if entry[0] > DOMINANT]
    if not dominant:
        return Answer(summary, numbers)
    distance = distances[batch, row] if batch < len(distances) else 0
    listed = ", ".join(f"example {r} of batch {batches.positions[b]}" for _, b, r in dominant)
    message = (
        f"A few examples dominate the gradient: {listed}. The first has {ratio:.3g} times the "
        f"usual gradient, and its data lies {distance:.3g} times as far out as is usual."
    )
    # A trained model has hard examples too, but their data is like the others'.
    certainty = "certain" if distance > FAR else "weak"
    return Answer(summary, numbers, [Suspicion(OUTLIERS, message, numbers, certainty)])


def _gradient_norms(experiments: Experiments, survey: Survey, count: int) -> np.ndarray:
    """For a dense layer, an example's gradient is its input times its cotangent, so is the norm."""
    squares = np.zeros(count)
    for layer in experiments.anatomy.layers:
        pair = [survey.cotangents.get(layer.output)]
        pair += (
            [survey.values[layer.data.tensor]]
            if layer.data and layer.data.tensor in survey.values
            else []
        )
        if not layer.output.loops and all(x is not None and x.shape[:1] == (count,) for x in pair):
            squares += np.prod(
                [np.square(x, dtype=float).reshape(count, -1).sum(1) for x in pair], 0
            )
    return np.sqrt(squares)


def _distances(experiments: Experiments, count: int) -> np.ndarray:
    """`[batches, examples]`: how unusual each example's inputs or targets are."""
    found = []
    for tensor, values in experiments.data.items():
        if tensor.is_float and tensor.shape[:1] == (count,):
            rows = values.reshape(len(values), count, -1)
            distances = np.linalg.norm(rows - np.nanmedian(rows, (0, 1)), axis=-1)
            usual = np.nanquantile(distances, USUAL_QUANTILE)
            found += [np.nan_to_num(distances / usual)] if usual > 0 else []
    return np.stack(found).max(axis=0) if found else np.zeros((1, count))


QUESTION = Question("outliers", ask, (OUTLIERS,))
