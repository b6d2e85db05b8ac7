"""Asks every question, tries the remedies, and puts causes before their symptoms."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from jaxgrad.examine.advice import advise
from jaxgrad.examine.checks import QUESTIONS
from jaxgrad.examine.confirm import RemedyTrials, describe_repair
from jaxgrad.examine.experiments import Experiments, finite_mean, rms
from jaxgrad.examine.progress import IGNORES_INPUTS, ignores_inputs
from jaxgrad.examine.question import Answer, CannotRun, Question, Suspicion
from jaxgrad.records.examination import Check, LayerSignal, Repair, Trial
from jaxgrad.records.values import Named
from jaxgrad.records.verdicts import Finding, Health

_EXPLAINED = "It cannot be judged until the earlier findings are mended."


def examined_fields(experiments: Experiments) -> dict[str, Any]:
    """The fields of an `Examination`."""
    answers = _ask_all(experiments)
    findings: list[Finding] = []
    checks, repairs = [], []
    for question in QUESTIONS:
        has_cause = any(finding.severity != "info" for finding in findings)
        if question.is_last_resort:
            answers[question.name] = _EXPLAINED if has_cause else _ask(experiments, question)
        answer = answers[question.name]
        if isinstance(answer, str):
            checks.append(_check(question, "skipped", Answer(answer)))
            continue
        signs = [sign for sign in answer.suspicions if not _is_hunch(sign)]
        own = [_weigh(experiments, sign, has_cause, repairs) for sign in signs]
        if not has_cause and all(finding.severity == "info" for finding in own):
            own += _borne_out(experiments, filter(_is_hunch, answer.suspicions), repairs)
        findings += own
        faults = [finding for finding in own if finding.severity != "info"]
        if faults:
            checks.append(_check(question, "failed", answer._replace(summary=faults[0].message)))
        elif own and has_cause:
            checks.append(_check(question, "skipped", answer._replace(summary=_EXPLAINED)))
        else:
            checks.append(_check(question, "passed", answer))
    findings.sort(key=lambda finding: finding.severity == "info")
    trials = _attempt(lambda: _rate_trials(experiments))
    layers = _attempt(lambda: _layer_signals(experiments))
    has_trials = not isinstance(trials, str) and bool(trials)
    return {
        "health": _health(findings, has_trials),
        "findings": tuple(findings),
        "advice": advise(experiments, {check.name: check for check in checks}, findings),
        "checks": tuple(checks),
        "trials": trials if has_trials else (),
        "scored_by": "loss" if experiments.metric is None else "metric",
        "repairs": tuple(repairs),
        "layers": Named.of({} if isinstance(layers, str) else layers),
        "evaluations": experiments.budget.spent,
    }


def _ask_all(experiments: Experiments) -> dict[str, Answer | str]:
    answers = {q.name: _ask(experiments, q) for q in QUESTIONS if not q.needs_trials}
    experiments.end_surveys()
    # Where the budget is short, a suspected cause has the first claim on it.
    for remedy in experiments.remedies[:2]:
        _attempt(lambda remedy=remedy: RemedyTrials(experiments, remedy))
    later = (q for q in QUESTIONS if q.needs_trials and not q.is_last_resort)
    return answers | {question.name: _ask(experiments, question) for question in later}


def _ask(experiments: Experiments, question: Question) -> Answer | str:
    experiments.budget.progress.set_description(question.name)
    answer = _attempt(lambda: question.ask(experiments))
    if isinstance(answer, str):
        return answer
    kept = [sign for sign in answer.suspicions if _rule(sign) not in experiments.ignored]
    signs = (sign for sign in kept if isinstance(sign, Suspicion) and not _is_hunch(sign))
    experiments.remedies += [sign.remedy for sign in signs if sign.remedy]
    return answer._replace(suspicions=kept)


def _attempt[Result](experiment: Callable[[], Result]) -> Result | str:
    """The result, or why there is none. One experiment's failure must not cost the others."""
    try:
        return experiment()
    except CannotRun as reason:
        return str(reason)
    except Exception as error:
        lines = str(error).strip().splitlines() or [""]
        return f"It raised {type(error).__name__}: {lines[0]}"


def _rule(sign: Suspicion | Finding) -> str | None:
    return sign.rule if isinstance(sign, Finding) else sign.fault.id


def _is_hunch(sign: Suspicion | Finding) -> bool:
    return isinstance(sign, Suspicion) and sign.certainty == "hunch"


def _borne_out(
    experiments: Experiments, hunches: Iterable[Suspicion | Finding], repairs: list[Repair]
) -> list[Finding]:
    """The first of `hunches` that its trials uphold. The others leave no record."""
    for hunch in hunches if experiments.has_room else ():
        tried: list[Repair] = []
        if (finding := _weigh(experiments, hunch, False, tried)).severity != "info":
            repairs += tried
            return [finding]
    return []


def _weigh(
    experiments: Experiments, sign: Suspicion | Finding, has_cause: bool, repairs: list[Repair]
) -> Finding:
    """The finding that a sign amounts to. Adds its repair, if one is tried, to `repairs`."""
    if isinstance(sign, Finding):
        return dataclasses.replace(sign, severity="info") if has_cause else sign
    fault, remedy, message, evidence = sign.fault, sign.remedy, sign.message, dict(sign.evidence)
    is_upheld, is_explained = sign.certainty == "certain", has_cause and fault.may_be_symptom
    if remedy and not is_explained:
        repair = _attempt(lambda: RemedyTrials(experiments, remedy).settle(sign))
        if isinstance(repair, str):
            message += "" if is_upheld else f" Its remedy was not tried. {repair}"
        else:
            repairs.append(repair)
            is_upheld |= repair.confirmed
            message += f" {describe_repair(repair)}"
            # A remedy may fall short. A strong sign is then still the best account of a dead run.
            if not is_upheld and sign.certainty == "strong" and not has_cause:
                is_upheld = ignores_inputs(experiments)
                message += f" {IGNORES_INPUTS}" if is_upheld else ""
            message += "" if is_upheld else " That does not confirm it."
            evidence |= {"original": repair.original.score, "repaired": repair.repaired.score}
    if is_explained:
        message += " An earlier finding may be the cause of this."
    return Finding(
        kind=fault.kind,
        severity=fault.severity if is_upheld and not is_explained else "info",
        layers=sign.layers,
        step=None,
        message=message,
        remedy=fault.advice.format_map(evidence),
        rule=fault.id,
        evidence=_numbers(evidence),
        source=sign.source,
    )


def _check(question: Question, status: Any, answer: Answer) -> Check:
    numbers = _numbers(answer.numbers)
    return Check(name=question.name, status=status, reason=answer.summary, numbers=numbers)


def _numbers(values: Any) -> Named[float]:
    return Named.of({name: float(value) for name, value in values.items()})


def _rate_trials(experiments: Experiments) -> tuple[Trial, ...]:
    return tuple(
        Trial(
            factor=outcome.factor,
            losses=tuple(outcome.losses),
            start=finite_mean(experiments.score(outcome.before)),
            score=experiments.final(outcome),
        )
        for outcome in experiments.trials.by_rate
    )


def _layer_signals(experiments: Experiments) -> dict[str, LayerSignal]:
    survey, loss = experiments.survey, experiments.loss
    signals = {}
    for name, layer in zip(loss.layer_names, loss.anatomy.layers, strict=True):
        if layer.output in survey.values:
            pairs = {name: (survey.values[layer.output], survey.cotangents[layer.output])}
            if layer.is_stacked and layer.output.loops:
                pairs = {
                    f"{name}[{i}]": pair for i, pair in enumerate(zip(*pairs[name], strict=True))
                }
            signals |= {
                n: LayerSignal(rms=rms(x), gradient_rms=rms(g)) for n, (x, g) in pairs.items()
            }
    return signals


def _health(findings: Sequence[Finding], has_trials: bool) -> Health:
    severities = {finding.severity for finding in findings}
    for severity in ("critical", "warning"):
        if severity in severities:
            return severity
    return "healthy" if has_trials else "unknown"
