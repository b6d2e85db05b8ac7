"""Rules on a scripted run, each beside a look-alike that must stay quiet.

`test_zoo.py` has the same rules on recordings of real training.
"""

import jax
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxgrad
from jaxgrad.model.info import ParamInfo
from jaxgrad.optim.observation import StepFlag
from jaxgrad.records.snapshot import Leaves
from tests.diagnose.script import (
    BIASES,
    DEPTH,
    KERNELS,
    LAYERS,
    NAMES,
    STEPS,
    WIDTH,
    Script,
    at,
    cause,
)

ALL = set(LAYERS)
STEP = np.arange(STEPS)
NOISE = np.random.default_rng(1).normal(0, 0.02, STEPS)


def test_a_healthy_run_has_no_finding_in_any_unit(run):
    for factor in (1, 1e-9, 1e18):
        run.scale(factor)
        run.losses *= factor
        run.rates /= factor
        report = run.report()
        assert (report.health, report.findings) == ("healthy", ())
        assert (report.advice.learning_rate, report.advice.rate_factor) == ("keep", None)


mishaps = st.tuples(
    st.integers(0, STEPS - 1),
    st.sampled_from([1, STEPS]),
    st.sampled_from([0, 3, slice(None)]),
    st.sampled_from([0, 1e-40, 1e-9, 50, 1e18, np.inf, np.nan]),
)


@settings(max_examples=60)
@given(st.lists(mishaps, max_size=3), st.sampled_from([1, 0, -1]), st.integers(1, STEPS))
def test_any_run_gets_a_verdict_that_dates_its_first_nan(mishaps, loss_factor, steps):
    run, factors = Script(), np.ones((STEPS, DEPTH))
    for step, length, layer, factor in mishaps:
        factors[step : step + length, layer] = factor
    run.scale(factors)
    run.losses *= loss_factor
    report, bad = run.report(steps), np.flatnonzero(~np.isfinite(factors[:steps]).all(axis=1))
    assert jaxgrad.Report.from_json(report.to_json()) == report
    assert [f.step for f in report.findings if f.rule == "nonfinite-step"] == bad[:1].tolist()


def test_ignoring_a_cause_uncovers_what_it_explained(run):
    run.scale([1e-6, 1e-5, 1e-2, 0.5, 1])
    run.rates *= 1e-3
    run.losses[:] = 2
    assert [f.rule for f in run.report().findings] == ["vanishing-with-depth"]
    assert cause(run.report(ignore=["vanishing-with-depth"]))[0] == "small-updates"
    with pytest.raises(ValueError, match=r"no rule 'small-update'.*Did you mean 'small-updates'"):
        run.report(ignore=["small-update"])


def test_vanishing_blames_the_first_layers_and_flow_agrees(run):
    run.scale([1e-6, 1e-5, 1e-2, 0.5, 1])
    report = run.report()
    assert cause(report) == ("vanishing-with-depth", {"layer_0", "layer_1"})
    rms = run.gradients[-1, KERNELS] / WIDTH
    assert (report.flow.direction, report.flow.stages) == ("backward", tuple(LAYERS))
    assert report.flow.efficiency == pytest.approx(rms[0] / rms[-1], rel=1e-4)
    assert report.flow.magnitude == pytest.approx(np.prod(rms) ** (1 / DEPTH), rel=1e-4)
    assert report.flow.bottlenecks[:2] == ("layer_2/kernel", "layer_1/kernel")
    assert run.report(thresholds=jaxgrad.Thresholds(vanishing_span=1e7)).health == "healthy"


def test_one_quiet_branch_is_not_vanishing(run):
    run.scale([1, 1e-6, 1, 1e-6, 1])
    assert run.report().health == "healthy"


def test_a_mild_slope_is_vanishing_only_if_the_loss_is_stuck(run):
    run.scale(np.geomspace(1 / 300, 1, DEPTH))
    assert run.report().health == "healthy"
    run.losses[:] = 2
    assert cause(run.report())[0] == "vanishing-with-depth"


def test_weights_that_never_touch_the_loss_are_vanishing(run):
    run.gradients[:, KERNELS] *= 1e-6
    assert cause(run.report()) == ("weak-gradients", ALL)


def test_exploding_by_depth_comes_before_the_large_updates_it_causes(run):
    run.scale([1e4, 1e3, 50, 10, 1])
    assert cause(run.report()) == ("exploding-with-depth", {"layer_0", "layer_1"})


@pytest.mark.parametrize(
    ("gain", "described", "rules"),
    [(3, None, ["exploding-with-depth"]), (0.1, None, []), (3, (ParamInfo("weight"),), [])],
)
def test_a_first_axis_is_no_depth_if_it_is_described_or_could_not_amplify(
    run, gain, described, rules
):
    run.fields["leaves"] = Leaves(("w",), ((8, WIDTH, WIDTH),), (-1,), (False,), described)
    run.gradients, run.rates = run.gradients[:, 1:2], run.rates[:, :1]
    run.params = np.full((STEPS, 1), gain * (8 * WIDTH) ** 0.5)
    run.signals["units.first_axis_profile"] = np.geomspace(1, 1e-6, 8)[None]
    found = run.report(ignore=["oversized-weights"]).findings
    assert [finding.rule for finding in found] == rules


def test_growth_that_ends_in_nan_comes_before_the_nan(run):
    run.scale(np.r_[np.ones(40), 3.0 ** np.arange(20), np.full(STEPS - 60, np.nan)][:, None])
    run.losses[40:60], run.losses[60:] = 2 * 3.0 ** np.arange(20), np.nan
    report = run.report()
    assert (report.findings[0].kind, report.health) == ("exploding", "critical")
    assert 40 <= report.findings[0].step <= 43
    assert (report.first_nonfinite.step, report.advice.learning_rate) == (60, "lower")


def test_large_weights_before_a_bounded_activation_are_saturated(run):
    run.params *= 10
    report = run.report()
    assert (cause(report), report.findings[0].kind) == (("oversized-weights", ALL), "saturated")
    assert report.findings[0].evidence["gain"] == pytest.approx(10)


@pytest.mark.parametrize(
    ("steps", "shrinking", "rules"), [(8, 8, []), (30, 18, []), (30, 27, ["oversized-weights"])]
)
def test_large_weights_of_a_checkpoint_count_only_if_the_gradient_keeps_opposing_them(
    run, steps, shrinking, rules
):
    run.params[:, KERNELS], run.params[:, BIASES] = 16, 1
    run.signals["scale.steps"] = np.array(steps)
    run.signals["scale.shrinking_steps"] = np.full(run.params.shape[1], shrinking)
    assert [finding.rule for finding in run.report(steps).findings] == rules


def test_raw_inputs_saturate_the_first_layer_and_a_symmetric_bias_does_not(run):
    run.gradients[:, 4] *= 1e-3
    run.gradients[0, BIASES] *= 1e-4  # Odd data cancels them all, but only at the first step.
    assert run.report().findings == ()
    run = Script()
    run.gradients[:, :2] *= [1 / 30, 30]
    assert cause(run.report()) == ("oversized-inputs", {"layer_0"})


def test_a_spike_that_the_global_norm_hides(run):
    run.scale([1, 0.01, 1, 1, 1] * at(170, 1, 20))
    report = run.report()
    assert (cause(report), report.findings[0].step) == (("gradient-spike", {"layer_1"}), 170)
    assert report.findings[0].evidence["factor"] == pytest.approx(20, rel=0.2)
    assert run.report(thresholds=jaxgrad.Thresholds(spike_factor=50.0)).health == "healthy"


@pytest.mark.parametrize(("loss", "health"), [(None, "healthy"), (5.0, "warning")])
def test_a_hidden_spike_in_an_erratic_layer_matters_only_if_the_loss_follows(run, loss, health):
    run.scale([1, 1e-3, 1, 1, 1] * at([150, 161, 181], 1, 4) * at(170, 1, 50))
    run.losses[171] = loss or run.losses[171]
    report = run.report()
    assert (report.health, report.findings[0].step) == (health, 170)


def test_a_bad_batch_comes_before_the_explosion_that_it_sets_off(run):
    growth = 9.0 ** np.arange(8)
    run.scale(np.r_[np.ones(12), 300 * growth, np.full(STEPS - 20, np.nan)][:, None])
    run.losses[12:20], run.losses[20:] = 600 * growth, np.nan
    first = run.report().findings[0]
    assert (first.kind, first.step, first.severity) == ("spike", 12, "critical")


def test_a_burst_of_bad_batches_is_no_explosion(run):
    run.scale(np.where(STEP < STEPS - 5, 1, 1e4)[:, None])
    run.losses[-5:], run.skipped[-5:] = 1e8, True
    run.flags &= ~StepFlag.LOSS
    assert [(f.rule, f.severity) for f in run.report().findings] == [("gradient-spike", "info")]


def test_large_updates_come_before_the_vanishing_that_they_cause(run):
    run.rates[:10] = 8
    assert run.report().health == "healthy"
    run.scale(np.where(STEP[:, None] < 10, 1, [1e-6, 1e-5, 1e-2, 0.5, 1]))
    assert [finding.rule for finding in run.report().findings] == ["large-updates"]


def test_a_spike_in_one_layers_update(run):
    run.rates[170, :2] *= 10
    report = run.report()
    assert (cause(report), report.findings[0].step) == (("update-spike", {"layer_0"}), 170)


def test_a_clipped_spike_is_only_noted(run):
    run.scale(at(150, 2, 50))
    run.rates[150, 4:6] /= 50
    report = run.report()
    assert (report.health, report.findings[0].kind) == ("healthy", "spike")


def test_a_hard_batch_near_zero_loss_is_no_spike(run):
    run.scale(np.geomspace(1, 1e-4, STEPS)[:, None] * at(190, slice(None), 300))
    assert run.report().health == "healthy"


@pytest.mark.parametrize(("later_rate", "health"), [(1e-3, "warning"), (0.1, "healthy")])
def test_a_spike_from_long_ago_matters_until_it_heals(run, later_rate, health):
    run.scale(at(21, slice(None), 1e4))
    run.rates[21], run.rates[22:] = 1e-5, later_rate
    report = run.report()
    first = report.findings[0]
    assert (report.health, first.rule, first.step) == (health, "earlier-spike", 21)
    assert first.evidence["factor"] == pytest.approx(1e4, rel=0.2)


def test_a_peak_is_measured_against_what_came_before_it(run):
    run.scale(np.r_[1, 1, 3.5, np.full(STEPS - 3, 1e-9)][:, None])
    assert "spike" not in {
        finding.kind for finding in run.report(ignore=["ended-schedule"]).findings
    }


def test_layers_cut_off_from_the_loss_are_told_from_a_dead_one(run):
    run.scale([0, 0, 1, 1, 1])
    assert cause(run.report()) == ("no-gradient", {"layer_0", "layer_1"})
    run.gradients[:, 5] = 0
    assert cause(run.report()) == ("dead-layer", {"layer_0", "layer_1", "layer_2"})


def test_a_bias_without_gradient_beside_a_live_weight_is_symmetry(run):
    run.gradients[:, 2] = 0
    assert run.report().findings == ()


def test_idle_outputs_are_dead_units_and_idle_inputs_are_not(run):
    idle = run.signals["units.idle_share"] = np.zeros((2, 2 * DEPTH))
    idle[0, 1] = 0.9
    assert run.report().findings == ()
    idle[:, 6] = idle[1, 7] = 0.5
    assert run.report().findings == ()
    run.params[:, 6] = 6 * WIDTH**0.5
    assert cause(run.report()) == ("dead-units", {"layer_3"})


def test_weights_that_start_at_zero_may_move_far(run):
    run.params[:], run.rates[:] = 0, 5
    assert run.report().findings == ()


def test_too_low_a_rate_but_not_a_warm_up(run):
    run.losses[:], run.rates[:] = 2, 1e-4
    report = run.report()
    assert (cause(report), report.advice.learning_rate) == (("small-updates", ALL), "raise")
    run.rates *= np.linspace(0, 40, STEPS)[:, None]
    assert run.report().health == "healthy"


def test_a_warm_up_that_would_take_for_ever_is_too_low_a_rate(run):
    run.losses[:], run.rates[:] = 2, np.linspace(0, 1e-4, STEPS)[:, None]
    assert run.report(STEPS // 2).health == "healthy"
    assert cause(run.report()) == ("small-updates", ALL)
    assert "as in a warm-up" in run.report().findings[0].message


def test_a_group_may_be_a_hundred_times_slower_only_in_a_fine_tune(run):
    run.rates[:, :2] /= 150
    assert cause(run.report()) == ("slow-group", {"layer_0"})
    run.params[:, BIASES] = 0.1
    assert run.report().health == "healthy"


def test_one_layer_that_large_steps_have_swollen(run):
    run.rates[:10, 3] = 8
    assert run.report().health == "healthy"
    run.params[10:, 3] *= 20
    assert cause(run.report()) == ("large-updates", {"layer_1"})


@pytest.mark.parametrize(("start", "rules"), [(100.0, ["distant-start"]), (1.0, [])])
def test_free_parameters_that_start_far_out(start, rules):
    tx = jaxgrad.watch(optax.adam(0.02))

    def step(carry, _):
        params, state = carry
        value, grads = jax.value_and_grad(lambda p: ((p["effects"] - 0.5) ** 2).sum())(params)
        updates, state = tx.update(grads, state, params, value=value)
        return (optax.apply_updates(params, updates), state), None

    params = {"effects": start * np.linspace(-2, 2, 20, dtype="f4")}
    (_, state), _ = jax.lax.scan(step, (params, tx.init(params)), length=300)
    assert [finding.rule for finding in jaxgrad.report(state).findings][:1] == rules


def test_rounding_in_the_first_loss_changes_nothing(run):
    run.losses[:], run.rates[:] = 0, 1e-6
    for run.losses[0] in (1e-8, 0, -1e-8):
        assert cause(run.report())[0] == "small-updates"


def test_a_rate_that_jumps_is_measured_and_dated_with_the_metric_that_changed(run):
    run.rates[130:] *= 100
    assert "rate-jump" not in {finding.rule for finding in run.report().findings}
    run.losses[130:] = np.r_[1.35, 45, np.full(STEPS - 132, 7)]
    run.scale(np.where(STEP > 130, 40, 1)[:, None])
    metrics = {"rate": {129: 0.1, 130: 10.0}, "epoch": {129: 7.0, 130: 8.0}}
    report = run.report(metrics=metrics)
    first, advice = report.findings[0], report.advice
    assert (first.rule, first.step, first.severity) == ("rate-jump", 130, "critical")
    assert "1.37 before step 130, rose to 45, and is now 7. The recorded rate went" in first.message
    assert (first.evidence["rate after"], "epoch after" in first.evidence) == (10, False)
    assert (advice.learning_rate, advice.rate_factor) == ("lower", pytest.approx(0.01, rel=0.1))
    calm = np.linalg.norm(run.gradients[:130], axis=1)
    assert advice.clip_norm == pytest.approx(np.percentile(calm, 90), rel=0.02)


@pytest.mark.parametrize(
    ("later", "rules"),
    [
        (np.full(100, 2.0), ["regressed-loss"]),
        (np.linspace(0.2, 3, 100), []),  # as a value function's targets grow
        (np.geomspace(2, 0.3, 100), []),  # as after the next stage of a curriculum
    ],
)
def test_a_loss_regresses_only_if_it_rises_abruptly_and_stays(run, later, rules):
    run.losses = np.r_[0.2 + 1.8 * np.exp(-STEP[:100] / 10), later] + NOISE
    findings = run.report().findings
    assert [(f.rule, f.step, f.severity) for f in findings] == [(r, 100, "critical") for r in rules]
    assert all("jaxgrad.examine" in finding.remedy for finding in findings)


def test_a_level_loss_is_stalled_unless_the_last_layer_grows_or_its_past_is_unknown(run):
    run.losses = 2 + NOISE
    assert cause(run.report())[0] == "stalled-loss"
    assert run.report(90).health == "healthy"
    run.params[:, BIASES] = 0.1
    assert [finding.severity for finding in run.report().findings] == ["info"]
    run.params[:, -1] *= np.linspace(1, 2, STEPS)
    assert run.report().findings == ()


@pytest.mark.parametrize(("rate", "growth", "has_ended"), [(1e-4, 1, True), (1, 1e4, False)])
def test_a_schedule_has_ended_if_the_rate_fell_and_not_if_the_weights_grew(
    run, rate, growth, has_ended
):
    run.rates[40:] *= rate
    run.params[40:] *= growth
    assert ("ended-schedule" in [finding.rule for finding in run.report().findings]) == has_ended


def test_a_gradient_that_dies_under_a_noisy_loss_is_a_collapse(run):
    run.scale(np.geomspace(1, 1e-6, STEPS)[:, None])
    run.losses = 1 + np.exp(-STEP / 10) + 30 * NOISE
    assert cause(run.report())[0] == "fading-gradients"
    for converged in (np.exp(-STEP / 10) * (1 + NOISE), 1 + np.exp(-STEP / 10) + 4 * NOISE):
        run.losses = converged
        assert run.report().health == "healthy"


def test_weights_that_never_moved_are_not_held_by_decay():
    tx, params = jaxgrad.watch(optax.sgd(0.0)), {"w": np.ones((4, 4), np.float32)}

    def step(state, _):
        return tx.update({"w": -params["w"]}, state, params)[1], None

    found = jaxgrad.report(jax.lax.scan(step, tx.init(params), length=120)[0]).findings
    assert "weight_decay" not in {finding.kind for finding in found}


RELAPSE = np.r_[np.geomspace(1.4, 0.07, 60), np.linspace(0.07, 1.3, 140)]


@pytest.mark.parametrize(
    ("losses", "rate", "body_keeps", "is_wrecked"),
    [
        (RELAPSE, 0.1, 0.1, True),
        (RELAPSE, 0.1, 1, False),  # as when a value function's targets grow
        (np.full(STEPS, 1.4), 0.1, 1e-6, True),
    ],
)
@pytest.mark.parametrize("bias", [0, 1])
def test_ordinary_updates_are_judged_by_their_damage_whatever_the_biases(
    run, losses, rate, body_keeps, is_wrecked, bias
):
    run.scale(np.where(STEP[:, None] < 150, 1, [body_keeps] * 4 + [1]))
    run.params[:, BIASES], run.rates[:], run.losses = bias, rate, losses + NOISE
    run.params[:, -1] *= np.linspace(1, 0.95, STEPS)
    report = run.report(ignore=["stalled-loss"])
    verdict = ("critical", "lower") if is_wrecked else ("healthy", "keep")
    assert (report.health, report.advice.learning_rate) == verdict


@pytest.mark.parametrize(
    ("first_loss", "first_gradient", "rules"),
    [(0.07, 0.2, ["destructive-updates"]), (1.27, 0.2, []), (0.07, 1, [])],
)
def test_a_leap_after_the_first_update_is_told_from_a_lucky_first_batch(
    run, first_loss, first_gradient, rules
):
    run.scale(at(0, slice(None), first_gradient))
    run.rates[:], run.losses = 0.5, np.r_[first_loss, np.full(STEPS - 1, 1.3)] + NOISE
    assert [f.rule for f in run.report(ignore=["stalled-loss"]).findings] == rules


def test_small_steps_are_too_small_from_scratch_but_not_in_a_fine_tune(run):
    rows = np.ones(len(NAMES))
    run.signals = {"descent.slope": -rows, "descent.next_slope": -0.9 * rows}
    run.rates /= 20
    assert cause(run.report())[0] == "small-updates"
    run.params[:, :-2:2] = 0.3
    assert (run.report().findings, run.report().advice.learning_rate) == ((), "keep")


def test_a_last_bias_that_the_loss_ignores_is_no_slope(run):
    run.gradients[:, BIASES] *= [1, 1, 0.3, 0.1, 1e-3]
    run.gradients[:, KERNELS] *= [1, 1, 0.3, 0.1, 0.1]
    assert run.report().findings == ()


@pytest.mark.parametrize(("coupling", "rules"), [(0, ["mean-only-gradients"]), (0.1, [])])
def test_a_gradient_that_swings_like_one_number_is_a_constant_unless_the_loss_follows(
    run, coupling, rules
):
    swings = np.abs(np.random.default_rng(2).normal(size=STEPS))
    run.scale(np.r_[np.full(40, 3), swings[40:] / 3][:, None])
    run.losses = 1 + 20 * np.exp(-STEP / 2) + NOISE + coupling * swings
    assert [finding.rule for finding in run.report().findings] == rules


@pytest.mark.parametrize(
    ("applied", "last_loss", "health"),
    [(1.0, 1, "critical"), (-0.1, 1, "healthy"), (None, 1, "healthy"), (None, 50, "critical")],
)
def test_uphill_updates_are_a_fault_unless_the_user_subtracts_them(run, applied, last_loss, health):
    rows = np.ones(len(NAMES))
    run.signals = {"descent.uphill_share": rows, "descent.samples": 20 * rows}
    run.signals |= {"applied.share": (applied or 0) * rows, "applied.samples": bool(applied) * rows}
    run.losses = np.linspace(2, last_loss, STEPS)
    assert run.report().health == health


def test_a_chain_link_infers_large_updates_from_the_parameters(run):
    run.flags = StepFlag.LOSS | StepFlag.PARAMS
    assert run.report().health == "healthy"
    run.params[1:] *= 5
    assert cause(run.report()) == ("large-updates", ALL)


def test_actor_and_critic_are_not_one_chain_of_depths():
    grads = {
        part: {
            f"Dense_{depth}": {
                "kernel": np.full(shape, size, "f4"),
                "bias": np.ones(shape[1], "f4"),
            }
            for depth, shape in enumerate([(4, 8), (8, 8), (8, outputs)])
        }
        for part, outputs, size in (("actor", 2, 1e-2), ("critic", 1, 1e3))
    }
    report = jaxgrad.report(jaxgrad.tree_stats(grads))
    assert (report.health, len(report.flow.stages)) == ("healthy", 3)
    assert len({stage.split("/")[0] for stage in report.flow.stages}) == 1
