"""Audits the runs of a match that are ports. Their layers were first compared when the match was prepared."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import takewhile

import numpy as np

from bench.diagnosis.ports import findings as port_findings
from bench.errors import Unfinished
from bench.match.ports import pairing, side_by_side
from bench.match.ports.pairing import PairedPort
from bench.match.ports.side_by_side import SHOWN_UPDATES, SideBySide
from bench.match.preparing import Preparation
from bench.match.processes.channel import SlotLost
from bench.match.processes.launcher import Launcher
from bench.match.processes.ranks import Failed
from bench.match.run import Run
from bench.protocol.arrays import Arrays, told_apart
from bench.protocol.requests import ShowUpdates
from bench.store.reasons import Reason, Why
from bench.store.records import AGREED, Finding

AuditOfModes = Callable[[Run, Sequence[Run]], list[Finding]]
"""Holds runs against a baseline that has the same code."""


class PortAudit:
    def __init__(
        self, launcher: Launcher, prepared: Preparation, states: dict[int, Arrays], of_modes: AuditOfModes
    ) -> None:
        """`states` are the weights of the workload's own code before some steps."""
        self._launcher, self._prepared, self._states, self._of_modes = launcher, prepared, states, of_modes
        self._found: dict[str, list[Finding]] = {}

    def judge(self, runs: Sequence[Run]) -> list[Finding]:
        ports = [run for run in runs if run.spec.pairs.is_port and not run.failure]
        findings = [finding.but(variant=run.name) for run in ports for finding in self._noting_errors(run)]
        # A port is held against the original's Python. The run that it is timed against must then be right too.
        originals = [run for run in runs if not (run.spec.variant.code or run.failure)]
        if ports and originals and not any(map(_is_plain, originals)):
            findings += self._against_its_plain_self(originals[0])[0]
        return findings

    def _noting_errors(self, run: Run) -> list[Finding]:
        try:
            return self._judge(run)
        except Failed as failed:
            run.not_audited = Reason(why=Why.CUT_SHORT, detail=failed.failure.message)
        except (SlotLost, Unfinished):
            raise
        except Exception as error:
            run.not_audited = Reason(why=Why.OWN_ERROR, detail=self._launcher.log_exception("audit of the port", error))
        port = self._prepared.port(run.spec)
        run.agreement = "differs" if port and port.findings else "unchecked"
        return port.findings if port else []

    def _judge(self, run: Run) -> list[Finding]:
        spec, original, port = run.spec, self._prepared.workloads, self._prepared.port(run.spec)
        run.agreement, run.not_audited = "unchecked", None
        if not port:
            limit = spec.model_info.audit_limit or original.model_info.audit_limit
            run.not_audited = Reason(
                why=Why.LIMIT if limit else Why.UNPAIRED, detail=limit or spec.pairs.why_unpaired or ""
            )
            return []
        if (key := repr(spec.plain().variant)) not in self._found:
            self._found[key] = self._differences(run, port)
        if findings := self._found[key]:
            run.agreement = "differs"
            return findings
        if any(each.model_info.has("edits_weights") for each in (spec, original)):
            run.not_audited = Reason(why=Why.LIMIT, detail="a port's after_step() cannot be compared")
        run.not_audited = port.why_partial or run.not_audited
        run.agreement = "unchecked" if run.not_audited else "close"
        if _is_plain(run):
            return []
        findings, audited = self._against_its_plain_self(run)
        if audited.agreement not in AGREED:
            run.agreement, run.not_audited = audited.agreement, audited.not_audited
        return findings

    def _against_its_plain_self(self, run: Run) -> tuple[list[Finding], Run]:
        copy = replace(run, processes=None, agreement="unchecked", not_audited=None)
        findings = self._of_modes(replace(copy, name=f"{run.name}, run plainly", spec=run.spec.plain()), [copy])
        return [finding for finding in findings if finding.variant == run.name], copy

    def _differences(self, run: Run, port: PairedPort) -> list[Finding]:
        """In its layers, in its first updates, and in its layers again with trained weights and another batch."""
        original, findings = self._prepared.workloads, port.findings
        first, last = original.model_info.weights, max(self._states, default=0)
        with closing(SideBySide(self._launcher, original, run.spec)) as both:

            def in_layers(step: int, weights: Arrays) -> list[Finding]:
                both.study(step, weights)
                return pairing.judged(both.every_difference(port.weight_map), port.sides, both.step)

            with side_by_side.start(self._launcher, original) as processes:
                shown = processes.ask(ShowUpdates(first, min(SHOWN_UPDATES, original.model_info.steps)))
            shown = list(takewhile(lambda each: _is_finite(each.updated), shown))
            wrong = both.first_wrong_update(port.weight_map, first, shown)
            if run.spec.plain().variant.env:  # It was paired without its variables, which may choose another model.
                findings = port_findings.of_unpaired_layers(port.sides) + in_layers(0, told_apart(first))
            if last and not findings and _is_finite(self._states[last]):
                findings = in_layers(last, self._states[last])
        return findings + ([port_findings.of_update(*wrong, port.sides)] if wrong else [])


def _is_plain(run: Run) -> bool:
    return run.spec.variant == run.spec.plain().variant


def _is_finite(weights: Arrays) -> bool:
    return all(np.isfinite(array).all() for array in weights.values())
