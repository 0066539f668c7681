"""A result on disk: the resolved suite, a manifest, and one record for each finished match."""

import contextlib
import json
import os
import stat
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from bench.errors import UserError
from bench.masking import Secrets
from bench.store import ownership, redaction
from bench.store.files import check_writable, dated_folder, slug, write_atomically
from bench.store.records import FORMAT, Manifest, MatchRecord

MANIFEST, SUITE, LATEST, LOCK = "manifest.json", "suite.toml", "latest", ".lock"
MATCHES, TIMINGS, REPRODUCERS = "matches", "timings", "reproducers"


@dataclass(frozen=True)
class Stored:
    path: Path
    manifest: Manifest
    matches: list[MatchRecord]
    """The records that could be read, in the suite's order."""
    damaged: list[str]
    """For each record that could not be read: its file and what is wrong."""
    only_timed: frozenset[tuple[str, int]] = frozenset()
    """The matches that trained, and were cut short in their audit or diagnosis. They count as missing too."""
    added: list[MatchRecord] = field(default_factory=list)
    """The matches that `precision` added. Each has only the variants whose contests were still open."""
    alone: list[MatchRecord] = field(default_factory=list)
    """The rounds in which the code was run alone, to confirm its speeds."""

    @property
    def all_matches(self) -> list[MatchRecord]:
        return [*self.matches, *self.added]

    @property
    def missing(self) -> list[tuple[str, int]]:
        done = {(match.workload, match.seed) for match in self.matches} - self.only_timed
        return [(w.name, seed) for w in self.manifest.workloads for seed in w.seeds if (w.name, seed) not in done]

    def masked(self, numbers: dict[str, int] | None = None) -> "Stored":
        """A copy with no secrets. Every table, page and sentence is made from such a copy.

        Results that are compared share `numbers`, so that a secret that changed is seen to have changed.
        """
        secrets = redaction.secrets_of(self.manifest, numbers)
        manifest = redaction.masked_manifest(self.manifest, secrets)
        names = {real.name: each.name for real, each in zip(self.manifest.workloads, manifest.workloads, strict=True)}
        records = redaction.masked_records([*self.all_matches, *self.alone], secrets)
        records = [_named(each, names[each.workload]) for each in records]
        return replace(
            self,
            manifest=manifest,
            matches=records[: len(self.matches)],
            added=records[len(self.matches) : len(self.all_matches)],
            alone=records[len(self.all_matches) :],
            damaged=list(map(secrets.mask_known, self.damaged)),
            only_timed=frozenset((names[name], seed) for name, seed in self.only_timed),
        )


def _named(record: MatchRecord, workload: str) -> MatchRecord:
    return record if record.workload == workload else record.model_copy(update={"workload": workload})


def check_free(path: Path) -> None:
    if os.path.exists(path / MANIFEST):
        raise UserError("--out", f"{path} already holds a result", "Choose another folder, or `matchbench resume` it.")
    names = (pattern.partition("/")[0] for pattern in ownership.RESULT)
    if taken := [name for name in names if os.path.lexists(path / name)]:
        raise UserError("--out", f"{path} holds {taken[0]}, which would be overwritten", "Choose another folder.")
    ownership.check_replaceable(path, [LOCK])
    check_writable(path)


def new_folder(root: Path, suite: str) -> Path:
    """`root/<UTC time>-<suite>`, which `root/latest` then points at, unless the user has something of that name."""
    path = dated_folder(root, suite)
    if os.path.lexists(root / LATEST) and not ownership.is_our_link(root / LATEST):
        return path
    with contextlib.suppress(OSError):  # Not every file system has links.
        link = root / f".{LATEST}.{os.getpid()}"
        link.symlink_to(path.name)
        link.replace(root / LATEST)
    return path


def _resolve_latest(path: Path) -> Path:
    """Resolve the link `latest`.

    The link moves when another suite starts. A writer, or a command that was printed, must stay with the same result.
    """
    if path.name != LATEST or not os.path.islink(path):
        return path
    target = Path(os.path.realpath(path))
    return target.relative_to(Path.cwd()) if not path.is_absolute() and target.is_relative_to(Path.cwd()) else target


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = _resolve_latest(path)

    def create(self, manifest: Manifest, suite_text: str) -> None:
        """The manifest goes last, since it is what makes the folder a result."""
        check_free(self.path)
        masked = redaction.masked_manifest(manifest, redaction.secrets_of(manifest))
        stored = redaction.for_storage(manifest, masked, suite_text)
        write_atomically(self.path / SUITE, suite_text, private=masked != manifest)
        # Unlike pydantic's encoder, `json` can write a path whose name is not UTF-8.
        text = json.dumps(stored.model_dump(), indent=1)
        write_atomically(self.path / MANIFEST, text, private=masked != manifest and not stored.withheld)

    def request_checks(self, checks: list[str], threshold: float | None) -> None:
        """From now on, these checks are part of the result. Without a `threshold`, the one that it has stays."""
        stored, file = self._manifest_as_stored, self.path / MANIFEST
        changes = {
            "requested_checks": sorted({*stored.requested_checks, *checks}),
            "threshold": stored.threshold if threshold is None else threshold,
        }
        text = json.dumps(stored.model_dump() | changes, indent=1)
        write_atomically(file, text, private=not file.stat().st_mode & stat.S_IROTH)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / LOCK).acquire(blocking=False)
        except Timeout:
            raise UserError(self.path, "another matchbench is writing this result") from None
        with held:
            yield

    @cached_property
    def manifest(self) -> Manifest:
        """With its real values, if the result's suite can be read. To show it, use `Stored.masked`."""
        if self._manifest_as_stored.withheld:
            with contextlib.suppress(OSError, ValueError):
                return redaction.restored(self._manifest_as_stored, (self.path / SUITE).read_text(encoding="utf-8"))
        return self._manifest_as_stored

    @cached_property
    def _secrets(self) -> Secrets:
        return redaction.secrets_of(self.manifest)

    @cached_property
    def _manifest_as_stored(self) -> Manifest:
        file = self.path / MANIFEST
        if not file.is_file():
            has_latest = ownership.is_our_link(self.path / LATEST) and (self.path / LATEST / MANIFEST).exists()
            inner = f" Did you mean {self.path / LATEST}?" if has_latest else ""
            cause = f"not a result: it has no {MANIFEST}" if self.path.exists() else "no such folder"
            raise UserError(self.path, cause, inner.strip())
        try:
            document = json.loads(file.read_bytes())
            if document["format"] > FORMAT:
                cause = f"the result has format {document['format']}, and this matchbench reads up to {FORMAT}"
                raise UserError(file, cause, "Upgrade matchbench.")
            return Manifest.model_validate(document)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(file, f"the manifest is damaged: {_reason(error)}") from None

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {workload.name: position for position, workload in enumerate(self.manifest.workloads)}

    def _stored_name(self, workload: str) -> str:
        return self._manifest_as_stored.workloads[self._positions[workload]].name

    def _stem(self, workload: str, seed: int, alone: bool = False) -> str:
        name = slug(self._stored_name(workload))
        return f"{self._positions[workload]:03d}-{name}-{'alone' if alone else 'seed'}{seed}"

    def _file(self, kind: str, workload: str, seed: int, alone: bool = False) -> Path:
        return self.path / kind / f"{self._stem(workload, seed, alone)}.json"

    def save_timings(self, record: MatchRecord) -> None:
        """Save a match that has trained. This record stands in for it until its audit and diagnosis are saved too."""
        self._save(TIMINGS, record)

    def save(self, record: MatchRecord, log: str = "") -> None:
        self._secrets.learn_from_text(log)
        self._save(MATCHES, record)
        self.save_log(self._stem(record.workload, record.seed, record.alone), log)
        with contextlib.suppress(OSError):
            self._file(TIMINGS, record.workload, record.seed, record.alone).unlink()
            (self.path / TIMINGS).rmdir()

    def save_exports(self, record: MatchRecord, exports: Mapping[str, Mapping[str, bytes]]) -> None:
        """`exports` has the files by variant and name. It tells each run where they are, so it precedes `save`."""
        stem = self._stem(record.workload, record.seed).rpartition("-")[0]
        names = [slug(run.variant) for run in record.runs]
        for position, (run, name) in enumerate(zip(record.runs, names, strict=True)):
            if run.prediction and (files := exports.get(run.variant)):
                folder = f"{ownership.EXPORTS}/{stem}-{name}" + (f"-{position}" if names.count(name) > 1 else "")
                if self.path / folder not in ownership.exports_of(self.path):
                    ownership.check_replaceable(
                        self.path / ownership.EXPORTS, [Path(folder).name], "Move it, and resume."
                    )
                for file, content in files.items():
                    write_atomically(self.path / folder / file, content)
                run.prediction.export = folder

    def _save(self, kind: str, record: MatchRecord) -> None:
        """Secrets are masked now, since those that the script inherited are known only to this process."""
        (masked,) = redaction.masked_records([_named(record, self._stored_name(record.workload))], self._secrets)
        write_atomically(self._file(kind, record.workload, record.seed, record.alone), masked.to_json())

    def save_log(self, stem: str, log: str) -> None:
        if log.strip():
            write_atomically(self.path / "logs" / f"{stem}.log", self._secrets.mask(log))

    def read(self) -> Stored:
        matches, damaged, only_timed = [], [], set()
        for workload in self.manifest.workloads:
            for seed in workload.seeds:
                whole = self._file(MATCHES, workload.name, seed)
                file = whole if os.path.lexists(whole) else self._file(TIMINGS, workload.name, seed)
                try:
                    record = MatchRecord.model_validate_json(file.read_bytes())
                    expected = (self._stored_name(workload.name), seed, list(workload.variants))
                    if (record.workload, record.seed, [run.variant for run in record.runs]) != expected:
                        raise ValueError("it is the record of another match")
                except FileNotFoundError:
                    continue
                except (OSError, ValueError) as error:
                    damaged.append(f"{file} is damaged and was left out: {_reason(error)}")
                    continue
                matches.append(_named(record, workload.name))
                if file != whole:
                    only_timed.add((workload.name, seed))
        later = list(self._unplanned(damaged))
        added, alone = ([record for record in later if record.alone == kind] for kind in (False, True))
        return Stored(self.path, self.manifest, matches, damaged, frozenset(only_timed), added, alone)

    def _unplanned(self, damaged: list[str]) -> Iterator[MatchRecord]:
        names = defaultdict(set)
        for file in (self.path / MATCHES).glob("*.json"):
            names[file.name.partition("-")[0]].add(file)
        for workload in (workload for workload in self.manifest.workloads if workload.precision or workload.confirm):
            planned = {self._file(MATCHES, workload.name, seed) for seed in workload.seeds}
            files = names[f"{self._positions[workload.name]:03d}"] - planned
            for file in sorted(files, key=lambda file: (len(file.name), file.name)):
                try:
                    yield _named(MatchRecord.model_validate_json(file.read_bytes()), workload.name)
                except (OSError, ValueError) as error:
                    damaged.append(f"{file} is damaged and was left out: {_reason(error)}")


def _reason(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
    return str(error)
