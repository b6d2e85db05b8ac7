"""The rules on recordings of real training. The labels come from each run's held-out score."""

import functools
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.zoo import variants
from benchmarks.zoo.recordings import recordings
from benchmarks.zoo.score import faults, is_right
from jaxgrad._report import report_snapshot
from jaxgrad.diagnose.structure import structure_of

CASES = {name: case for name, case in recordings().items() if case.confirmed}
# Shortening this list is progress. `python -m benchmarks zoo` shows what each of them gets.
MISSED = {
    "a2c, entropy weight of 1",
    "a2c, minus sign lost",
    "actor too slow",
    "adapter, labels sorted apart",
    "boundary term too light",
    "broadcast with an offset",
    "card fraud, mostly unreported",
    "catch_target_never_synced",
    "catch_terminal_unmasked",
    "cells_masks_not_flipped",
    "cells_weight_inverted",
    "channel decoder, warm-up too long",
    "clay, faint initial condition",
    "clay, wrong diffusivity",
    "coupons, heavy entropy bonus",
    "coupons, one arm from the start",
    "coupons, rewarded for orders",
    "crane, most units dead",
    "crane, warm-up too long",
    "damper, forces lag",
    "damper, strokes in microns",
    "designer, greedy sampling",
    "designer, reward floor high",
    "dictionary, penalty of 5",
    "dictionary, penalty subtracted",
    "dictionary, warm-up too long",
    "dino, teacher not sharpened",
    "dino, uncentred",
    "drug kinetics, decay of 2",
    "fabric_few_examples",
    "factorisation, rate / 50",
    "gjr_newest_first",
    "gjr_winsorised",
    "groups, entropy penalised",
    "heat, warm-up too long",
    "household, no interest",
    "household, only the poor sampled",
    "houses, rmsprop at 0.1",
    "made, sigmoid twice",
    "mixer, labels from 1",
    "mixture, targets in thousands",
    "octahedra, wrong units",
    "parcels, forty photos",
    "parcels, mirrored tears",
    "phones_heavy_augmentation",
    "phones_lengths_halved",
    "phones_softmax_twice",
    "potential, forces in other units",
    "potential, targets broadcast",
    "quantised, pixels scaled twice",
    "ranker, clicks misjoined",
    "ranker, propensity inverted",
    "ranker, rate low",
    "regimes, equal means",
    "reverser, labels off by one",
    "reverser, labels shuffled apart",
    "reverser, reshaped for transposed",
    "reverser, warm-up too long",
    "review stars, sharp attention",
    "rnnoise_noisy_targets",
    "rnnoise_targets_lag",
    "robust, constant weights",
    "robust, radius in pixels",
    "sac, minus sign lost",
    "sac, no discount",
    "seats, entropy bonus large",
    "seats, entropy penalised",
    "seats, log probability detached",
    "seats, myopic",
    "sigmoid on large targets",
    "slew, torque too dear",
    "softmax twice",
    "specimens, decay on the estimates",
    "specimens, raw temperatures",
    "specimens, run-outs as failures",
    "specimens, sgd overshoots",
    "spin sampler at 0.04",
    "storeys, few frames",
    "storeys, labels shuffled apart",
    "subscribers, censoring ignored",
    "survival, sorted backwards",
    "tabular, rows repeated",
    "tagger, few events",
    "tagger, signal overweighted",
    "taxi fares at 1e-4",
    "taxi fares, unit weights",
    "text encoder at 1e-3",
    "text encoder at 2e-3",
    "transe, entities slow",
    "wine, loss negated",
    "wine, relu for softmax",
}


def verdict(snapshot):
    report = report_snapshot(snapshot)
    found = [(f.rule, f.kind, f.severity, f.step) for f in report.findings if f.severity != "info"]
    return found, report.advice.learning_rate


@functools.cache
def faults_of(name):
    return faults(CASES[name].snapshot)


def kinds(findings):
    return [(finding.kind, finding.severity) for finding in findings]


def report_on(name):
    return report_snapshot(CASES[name].snapshot)


def test_the_verdict_is_right_on_every_run_but_the_known_ones():
    wrong = {name for name, case in CASES.items() if not is_right(case, faults_of(name))}
    assert wrong == MISSED


def test_without_the_loss_no_other_healthy_run_is_blamed_and_no_other_severe_fault_is_missed():
    for name, case in CASES.items():
        if name in MISSED:
            continue
        found = faults(variants.without_loss(case.snapshot))
        if case.grade == "healthy":
            assert not found, name
        elif case.grade == "severe":
            assert found, name


@pytest.mark.parametrize("name", ["gaussian process", "flow", "ppo", "ppo, long", "dqn"])
def test_the_rate_of_a_healthy_run_is_kept_wherever_its_loss_goes(name):
    assert report_on(name).advice.learning_rate == "keep"


@pytest.mark.parametrize(
    ("name", "step", "jump"),
    [("rate jumps a hundredfold", 130, 100), ("rate jumped long ago", 200, 200)],
)
def test_a_jump_in_the_rate_is_dated_and_measured_and_does_not_spoil_the_clip(name, step, jump):
    report = report_on(name)
    first, advice = report.findings[0], report.advice
    assert (first.rule, first.step, first.severity) == ("rate-jump", step, "critical")
    assert advice.rate_factor == pytest.approx(1 / jump, rel=0.3)
    twin = report_on("language model" if jump == 100 else "classifier")
    assert 0.5 < advice.clip_norm / twin.advice.clip_norm < 2


def test_the_factor_for_a_diverging_regression_brings_it_within_the_stable_range():
    # Its features have unit variance, so descent on the squared error is best near a rate of 0.5.
    for name, rate in (("least squares diverges", 1.0), ("least squares overflows", 10.0)):
        assert 0.3 < rate * report_on(name).advice.rate_factor < 0.6


def test_masking_to_freeze_blames_the_masked_layer_alone():
    first = report_on("regressor, masked to freeze").findings[0]
    assert (first.rule, set(first.layers)) == (
        "raw-gradient-updates",
        {"layer_0/bias", "layer_0/kernel"},
    )


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("forecaster, sigmoid output", "unreachable-targets"),
        ("tabular, sigmoid twice", "unreachable-targets"),
        ("convnet, softmax twice", "squashed-logits"),
        ("tabular, labels all 0", "one-sided-targets"),
        ("robust, relu on logits", "dead-outputs"),
        ("wine, labels shuffled", "slight-gain"),
        ("houses, broadcast prices", "mean-only-gradients"),
        ("recommender, minus sign lost", "unbounded-loss"),
    ],
)
def test_a_mistake_in_the_loss_is_noticed_by_its_own_symptom(name, rule):
    assert faults_of(name)[0].rule == rule


@pytest.mark.parametrize(
    ("name", "output"),
    [("gru", "Dense_0/kernel"), ("reverser", "Dense_0/kernel"), ("transformer", "head/kernel")],
)
def test_the_output_layer_is_found_outside_a_numbered_chain(name, output):
    leaves = CASES[name].snapshot.leaves
    assert leaves.names[structure_of(leaves).output] == output


def test_a_checkpoint_with_nothing_left_to_learn_is_not_told_to_raise_its_rate():
    assert report_on("quantised, momentum, 6 bits").advice.learning_rate == "keep"


SAME_TRAINING = {
    variants.with_constant_added: st.sampled_from([1.0, -1.0, -30.0, 100.0]),
    variants.in_other_unit: st.integers(-20, 20).map(lambda power: 2.0**power),
    variants.with_first_loss_nudged: st.sampled_from([-1, 1]),
    variants.with_other_words: st.permutations(string.ascii_lowercase),
    variants.with_history: st.integers(1, 127),
}


@pytest.mark.parametrize("change", SAME_TRAINING, ids=lambda change: change.__name__)
@settings(max_examples=50)
@given(name=st.sampled_from(sorted(CASES)), data=st.data())
def test_the_same_training_gets_the_same_verdict(change, name, data):
    snapshot = CASES[name].snapshot
    # Where no gradient was ever seen, only the unit tells whether it may have underflowed.
    if change is not variants.in_other_unit or snapshot.landmarks.global_norms.any():
        assert verdict(change(snapshot, data.draw(SAME_TRAINING[change]))) == verdict(snapshot)


@pytest.mark.slow
def test_the_layout_of_the_weights_changes_no_verdict():
    for name, case in CASES.items():
        assert kinds(faults(variants.transposed(case.snapshot))) == kinds(faults_of(name)), name
