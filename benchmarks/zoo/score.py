"""Scores the diagnosis on the zoo beside the fixed thresholds, and compares advice and clips."""

import functools

import numpy as np
import optax
from tqdm import tqdm

import jaxgrad
from benchmarks.timing import show
from benchmarks.zoo import cases, holdout
from benchmarks.zoo.training import Setup, train

# A fault must leave the held-out loss this far above its twin's, or non-finite.
HARM = 0.25
# A healthy run must end below this share of the loss of guessing.
LEARNED = 0.6


def fixed_threshold_verdict(report):
    """What the per-layer flags alone say."""
    layers = report.layers.values()
    if not np.isfinite(report.global_norm):
        return "nonfinite"
    if any(layer.is_exploding for layer in layers):
        return "exploding"
    return "vanishing" if any(layer.is_vanishing for layer in layers) else None


def verdict(report):
    return None if report.health == "healthy" else report.findings[0].kind


def out_of(hits):
    return f"{sum(map(bool, hits))} of {len(hits)}"


def score(title, healthy, faulty):
    twins = cases.HEALTHY | healthy

    @functools.cache
    def twin(name):
        return train(twins[name])

    rows, glances = [], []
    for name in tqdm([*healthy, *faulty], title, leave=False):
        if fault := faulty.get(name):
            outcome = train(twins[fault.twin].but(**fault.changes))
            confirmed = not outcome.test_loss < twin(fault.twin).test_loss + HARM
        else:
            outcome = twin(name)
            confirmed = outcome.test_loss < LEARNED * np.log(twins[name].classes)
            glances += [verdict(jaxgrad.report(state)) for state in outcome.earlier.values()]
        report = jaxgrad.report(outcome.state)
        rows.append(
            {
                "Run": name,
                "Label": fault.kinds if fault else "healthy",
                "Confirmed": confirmed,
                "Held-out loss": f"{outcome.test_loss:.3g}",
                "Twin's": fault and f"{twin(fault.twin).test_loss:.3g}",
                "jaxgrad": verdict(report),
                "Fixed thresholds": fixed_threshold_verdict(report),
            }
        )
    show(title, rows)
    faults = [row for row in rows if row["Confirmed"] and row["Label"] != "healthy"]
    quiet = [row for row in rows if row["Confirmed"] and row["Label"] == "healthy"]
    totals = [
        {
            "Judge": judge,
            "Cause named first": out_of([row[judge] in row["Label"].split() for row in faults]),
            "False alarms": out_of([row[judge] for row in quiet]),
        }
        for judge in ("jaxgrad", "Fixed thresholds")
    ]
    show(f"{title}: totals", totals)
    print(f"\nAlarms in reports taken earlier in the healthy runs: {out_of(glances)}")


def tuned():
    score("The zoo", cases.HEALTHY, cases.FAULTY)


def held_out():
    score("The held-out zoo", holdout.HEALTHY, holdout.FAULTY)


def learning_rates():
    rows = []
    for optimizer, lowest in ((optax.sgd, 1e-4), (optax.adam, 1e-5)):
        for rate in lowest * 10.0 ** np.arange(6):
            outcome = train(Setup(optimizer=optimizer(rate)))
            advice = jaxgrad.report(outcome.state).advice.learning_rate
            row = {"Optimizer": optimizer.__name__, "Rate": f"{rate:g}"}
            rows.append(row | {"Held-out loss": f"{outcome.test_loss:.3g}", "Advice": advice})
    show("Learning-rate advice", rows)


def clipping():
    clips = {"none": optax.identity(), "fixed at 1": optax.clip_by_global_norm(1)}
    clips |= {rule: jaxgrad.adaptive_clip(rule) for rule in ("percentile", "zscore", "per_leaf")}
    corrupt = tuple((step, 1e3) for step in range(40, 300, 37))
    # Shrinking the loss changes nothing but the units, which a fixed threshold depends on.
    runs = {"SGD": (1.0, cases.SGD), "SGD, loss / 1000": (1e-3, optax.sgd(50.0, momentum=0.9))}
    rows = []
    for name, clip in clips.items():
        rows.append({"Clip": name})
        for label, (factor, optimizer) in runs.items():
            setup = Setup(
                optimizer=optax.chain(clip, optimizer), loss_factor=factor, corrupt=corrupt
            )
            losses = [
                train(setup, seed, optax.with_extra_args_support).test_loss for seed in range(3)
            ]
            rows[-1][label] = f"{np.median(losses):.3g} ({min(losses):.3g} to {max(losses):.3g})"
    show("Held-out loss after eight corrupt batches", rows)
