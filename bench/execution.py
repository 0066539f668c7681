"""Executes a suite into a result folder, or finishes one that was interrupted."""

import contextlib
import importlib.metadata
import os
import platform
from collections.abc import Sequence, Set
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import psutil
import tomli_w

from bench.cluster import hardware, here, messages
from bench.cluster.session import Session
from bench.data import decode
from bench.errors import Unfinished, UserError
from bench.match.outcome import Outcome
from bench.match.processes.host import THREAD_VARIABLES
from bench.store.folder import SUITE, Folder, Stored, check_free, new_folder
from bench.store.inputs import Inputs, file_version
from bench.store.records import Manifest, Search, WorkloadEntry
from bench.suite import dependencies
from bench.suite.load import load_suite
from bench.suite.plan import MatchPlan, Suite
from bench.suite.variant import Variant
from bench.suite.workload import Workload

if TYPE_CHECKING:
    from bench.analysis.further_matches import FurtherMatch


class Observer:
    """Is told of an execution's progress. This base class ignores it."""

    def begin(self, folder: Path, matches: Sequence[tuple[str, int]], alone: bool = False) -> None:
        """With `alone`, the matches are rounds that confirm the speeds."""

    def notice(self, text: str) -> None: ...

    def running(self, shares: dict[tuple[str, int], float]) -> None: ...

    def done(self, outcome: Outcome) -> None: ...


def manifest_of(suite: Suite) -> Manifest:
    files = {file for entry in suite.entries for code in entry.all_code for file in dependencies.all_files(code)}
    digests = {file: dependencies.digest(file) for file in sorted(files | ({str(suite.path)} if suite.path else set()))}
    workloads = [
        WorkloadEntry(
            name=entry.workload.name,
            family=entry.family,
            point=entry.point,
            seeds=list(entry.workload.seeds),
            variants={name: variant.definition() for name, variant in entry.variants.items()},
            definition=entry.workload.definition(),
            fingerprint=dependencies.fingerprint(entry.workload, digests),
            precision=entry.workload.precision,
            precision_seconds=entry.workload.precision and entry.workload.precision_seconds,
            confirm=entry.is_run_alone,
            min_quality=entry.workload.min_quality if entry.workload.predict else None,
            max_latency_ms=entry.workload.max_latency_ms,
        )
        for entry in suite.entries
    ]
    packages = ("matchbench", "ray", "pandas")
    return Manifest(
        suite=suite.name,
        suite_path=str(suite.path) if suite.path else None,
        created=datetime.now(UTC).isoformat(timespec="milliseconds"),
        settings=suite.settings.model_dump(mode="json", exclude_none=True),
        workloads=workloads,
        files=digests,
        versions={"python": platform.python_version()} | {name: importlib.metadata.version(name) for name in packages},
        hardware={
            "host": platform.node(),
            "system": f"{platform.system()} {platform.release()} {platform.machine()}",
            "processor": hardware.processor_name(),
            "cores": str(hardware.usable_cores()),
            "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GB",
        },
    )


def _is_on_a_cluster(address: str | None) -> bool:
    return bool(address or os.environ.get("RAY_ADDRESS"))


def check_before_start(suite: Suite, out: Path | None, address: str | None) -> None:
    """Raise what a run would refuse before it reads any data. `--dry-run` calls this too."""
    if out:
        check_free(out)
    if not _is_on_a_cluster(address):
        suite.check_interpreters()


class Execution:
    """`folder` is set as soon as there is one, so that a caller can report on it however the work ends."""

    def __init__(self, address: str | None, observer: Observer) -> None:
        self.address, self.observer = address, observer
        self.folder: Folder | None = None

    def start(self, suite: Suite, out: Path | None, root: Path = Path("results")) -> None:
        check_before_start(suite, out, self.address)
        with self._session(suite) as session:
            manifest = manifest_of(suite)
            _decode(suite.matches(), session)
            session.receive()
            if searches := self._tune(session, suite):
                suite = suite.with_tuned({name: _winner(search) for name, search in searches.items()})
                manifest = manifest_of(suite)
                for entry in manifest.workloads:
                    entry.search = searches.get(entry.name)
            folder = Folder(out or new_folder(root, suite.name))
            with folder.locked():
                folder.create(manifest, tomli_w.dumps(suite.resolved()))
                self.folder = folder
                self._run(session, suite, folder, suite.matches())

    def resume(self, path: Path) -> None:
        folder = Folder(path)
        folder.read()
        with folder.locked():
            stored = folder.read()
            missing = set(stored.missing)
            suite = (
                _unchanged_suite(folder, _is_on_a_cluster(self.address))
                if missing or _further_matches(stored)
                else None
            )
            self.folder = folder
            if not suite:
                return
            with self._session(suite) as session:
                wanted = {name for name, _ in missing} | {w.name for w in stored.manifest.workloads if _may_add(w)}
                _decode([plan for plan in suite.matches() if plan.workload.name in wanted], session)
                session.receive()
                self._run(session, suite, folder, [plan for plan in suite.matches() if plan.key in missing])

    def _session(self, suite: Suite) -> Session | here.Here:
        if not _is_on_a_cluster(self.address) and here.is_enough_for(suite):
            return here.Here(suite)
        return Session(self.address, suite.settings, suite.needs_only_own_mxnet)

    def _tune(self, session: Session | here.Here, suite: Suite) -> dict[str, Search]:
        """It comes before the result is begun, since what it finds is one of the result's variants."""
        entries = [entry for entry in suite.entries if entry.workload.tune]
        for entry in entries:
            self.observer.notice(f"Tuning {entry.workload.name}, for up to {entry.workload.tune_seconds:g} s")
        searches = {}
        for event in session.events(_order([entry.search() for entry in entries])) if entries else ():
            match event:
                case messages.Done(outcome):
                    searches[outcome.record.workload] = outcome.search or Search(candidates=[])
                case messages.Notice(text):
                    self.observer.notice(text)
        return searches

    def _run(self, session: Session | here.Here, suite: Suite, folder: Folder, plans: list[MatchPlan]) -> None:
        """The planned matches, then the runs alone, and then whatever `precision` adds."""
        try:
            self._run_round(session, folder, plans)
            while plans := _next_plans(suite, folder):
                if not self._run_round(session, folder, plans):
                    break
        finally:
            with contextlib.suppress(Unfinished):
                earlier = folder.path / "logs" / "ray.log"
                folder.save_log(
                    "ray", (earlier.read_text("utf-8", "replace") if earlier.exists() else "") + session.log()
                )

    def _run_round(self, session: Session | here.Here, folder: Folder, plans: list[MatchPlan]) -> bool:
        """Returns whether all of them could be placed."""
        if not (left := len(plans)):
            return True
        code, order = {plan.workload.name: plan.all_code for plan in plans}, _order(plans)
        planned = {(workload.name, seed) for workload in folder.manifest.workloads for seed in workload.seeds}
        inputs, sources = Inputs(folder.path), {name: _sources(code[name], order.files[name]) for name in code}
        _add_inputs(inputs, set().union(*sources.values()))
        self.observer.begin(folder.path, [plan.key for plan in plans], bool(plans[0].alone))
        for event in session.events(order):
            match event:
                case messages.Timed(outcome) if (outcome.record.workload, outcome.record.seed) in planned:
                    _add_inputs(inputs, sources[outcome.record.workload], outcome.inputs)
                    folder.save_timings(outcome.record)
                case messages.Done(outcome):
                    _add_inputs(inputs, sources[outcome.record.workload], outcome.inputs)
                    folder.save_exports(outcome.record, outcome.exports)
                    folder.save(outcome.record, outcome.log)
                    self.observer.done(outcome)
                    if not (left := left - 1):
                        break  # Every match is saved, so a later failure of Ray must not count.
                case messages.Running(shares):
                    self.observer.running(shares)
                case messages.Notice(text):
                    self.observer.notice(text)
        return not left


def _order(plans: list[MatchPlan]) -> messages.RunMatches:
    code = {plan.workload.name: plan.all_code for plan in plans}
    files = {name: [file for each in code[name] for file in dependencies.files_for_a_node(each)] for name in code}
    return messages.RunMatches(
        plans, files, {name: os.environ[name] for name in THREAD_VARIABLES if name in os.environ}
    )


def _winner(search: Search) -> Variant | None:
    return Variant.model_validate(search.candidates[search.winner].variant) if search.winner else None


def _sources(code: Sequence[Workload], files: Sequence[str]) -> set[str]:
    """The files that each run loads anew, and that a run does not write."""
    named = {file for each in code for file in (each.model.name, each.params)}
    return {os.path.realpath(file) for file in files if file in named or file.endswith(".py")}


def _add_inputs(inputs: Inputs, sources: Set[str], read: Set[tuple[str, str]] = frozenset()) -> None:
    """Stop if a file has changed. Where no guard saw a source file being read, it is looked at now."""
    unseen = sources - {path for path, _ in read}
    if changed := inputs.add([*read, *((path, file_version(path)) for path in unseen)]):
        raise Unfinished(
            f"{changed} changed while matchbench was running, and a result must be of one version. "
            "Restore it to go on, or start a new result."
        )


def _may_add(workload: WorkloadEntry) -> bool:
    return bool(workload.precision or workload.confirm)


def _further_matches(stored: Stored) -> list["FurtherMatch"]:
    if not any(map(_may_add, stored.manifest.workloads)):
        return []
    # This takes a second to import, in which Ray could be starting.
    from bench.analysis import further_matches

    return further_matches.of(stored)


def _next_plans(suite: Suite, folder: Folder) -> list[MatchPlan]:
    due = _further_matches(folder.read())
    return [replace(suite.added_match(each.workload, each.seed, each.variants), alone=each.alone) for each in due]


def _decode(plans: Sequence[MatchPlan], session: Session | here.Here) -> None:
    """Decode the data files on this machine, so that a broken one is found before anything runs.

    Data that is `on_nodes`, or that a model file's `data()` makes, is read later.
    """
    for workload in {plan.workload.name: plan.workload for plan in plans}.values():
        if workload.data and not workload.data.on_nodes:
            try:
                decode.check(workload, decode.decode(workload, session.scratch / "data"))
            except OSError as error:
                raise Unfinished(f"Cannot decode {workload.data} into {session.scratch}: {error.strerror}.") from None


def _unchanged_suite(folder: Folder, is_on_a_cluster: bool) -> Suite:
    manifest = folder.manifest
    fix = "Matches from before and after would not be comparable. Restore it, or start a new result."
    for file, digest in manifest.files.items():
        if not os.path.exists(file):
            if file != manifest.suite_path:
                raise UserError(file, "it is gone since this result was begun", fix)
        elif dependencies.digest(file) != digest:
            raise UserError(file, "it has changed since this result was begun", fix)
    if changed := Inputs(folder.path).changed_on_this_machine(missing_counts=not is_on_a_cluster):
        what = "has changed" if os.path.exists(changed) else "is gone"
        raise UserError(changed, f"the runs read it, and it {what} since this result was begun", fix)
    suite = load_suite(folder.path / SUITE)
    now = manifest_of(suite)
    if new := sorted(now.files.keys() - manifest.files.keys() - {now.suite_path}):
        raise UserError(new[0], "the code names it, and it was not there when this result was begun", fix)
    then, since = ([(w.name, w.seeds, w.variants, w.fingerprint) for w in each.workloads] for each in (manifest, now))
    if then != since or manifest.settings["steady_allocator"] != now.settings["steady_allocator"]:
        raise UserError(folder.path / SUITE, "it has changed since this result was begun", fix)
    return suite
