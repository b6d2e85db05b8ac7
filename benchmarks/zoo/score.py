"""Scores the rules on the recordings of the zoo, with and without `value=`."""

import itertools

from benchmarks.timing import show
from benchmarks.zoo.recordings import recordings
from benchmarks.zoo.variants import without_loss
from jaxgrad import Thresholds
from jaxgrad.diagnose.verdict import judged_fields


def faults(snapshot):
    """The findings that make a run unhealthy, cause first."""
    findings = judged_fields(snapshot, Thresholds())["findings"]
    return [finding for finding in findings if finding.severity != "info"]


def is_named(case, found):
    return bool(found) and found[0].kind in case.kinds


def is_right(case, found):
    if case.grade == "loss or data":
        return bool(found)
    return not found if case.grade == "healthy" else is_named(case, found)


def out_of(hits):
    return f"{sum(map(bool, hits))} of {len(hits)}"


def main():
    cases = [case for case in recordings().values() if case.confirmed]
    judged = [(case, faults(case.snapshot), faults(without_loss(case.snapshot))) for case in cases]

    wrong = [
        {"Run": case.name, "Label": " or ".join(case.kinds) or "healthy"}
        | {
            "With value=": (found[0] and found[0][0].rule) or "",
            "Without": (found[1] and found[1][0].rule) or "",
        }
        for case, *found in judged
        if not all(is_right(case, each) for each in found)
    ]
    show("Where the rules are wrong", wrong)

    def group(row):
        return row[0].batch, row[0].grade

    totals = []
    for (batch, grade), rows in itertools.groupby(sorted(judged, key=group), group):
        members, *verdicts = zip(*rows, strict=True)
        totals.append({"Batch": batch, "Runs": grade})
        for label, found in zip(("", " without value="), verdicts, strict=True):
            named = list(map(is_named, members, found, strict=True))
            totals[-1][f"Alarms{label}"] = out_of(found)
            totals[-1][f"Named first{label}"] = "" if grade == "healthy" else out_of(named)
    show("Totals", totals)
