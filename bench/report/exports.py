"""The exported models that a result hands over."""

from pathlib import Path

from bench.analysis.assessment import Assessment
from bench.store import ownership


def folders(assessment: Assessment) -> dict[str, str]:
    """By variant: the folder within the result. An export that passed in one seed is withdrawn if another faults it."""
    return {each.name: run.export for each in assessment.usable for run in each.predictions if run.export}


def withdraw(assessments: list[Assessment], result: Path) -> None:
    for assessment in assessments:
        made = {result / run.export for each in assessment.workload.variants for run in each.predictions if run.export}
        faulted = made - {result / folder for folder in folders(assessment).values()}
        for folder in faulted.intersection(ownership.exports_of(result)) if faulted else ():
            ownership.remove_export(folder)
