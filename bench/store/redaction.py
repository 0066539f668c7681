"""Masks the secrets in a manifest and in a record, and puts a manifest's secrets back from the result's suite."""

import hashlib
import json
import tomllib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel

from bench.masking import MASK, Secrets
from bench.store.records import Manifest, MatchRecord
from bench.suite.plan import Suite
from bench.suite.sweep import IN_A_NAME, show
from bench.text import with_texts_changed

_R = TypeVar("_R", bound=BaseModel)
# Records are joined and judged by these fields, which hold no text from a script.
_IDENTITIES = {
    "workload",
    "variant",
    "status",
    "agreement",
    "cause",
    "why",
    "phase",
    "kind",
    "measure",
    "export",
    "weights_hash",
    "batches_hash",
}
_FIGURES = {"losses", "turns", "lead_ins", "skipped", "breaks", "cores", "latencies_ms"}
_OWN_WORDS = ("mode", "dtype", "amp_dtype", "scaling")


def _masked_names(workloads: Sequence[tuple[str, Sequence[str]]], secrets: Secrets) -> list[str]:
    """The names to show, given each workload's name and arguments. Names that masking makes equal are numbered."""
    seen: Counter[str] = Counter()
    names = []
    for name, args in workloads:
        real, masked = (f"={show(list(each), IN_A_NAME)}" for each in (args, secrets.mask_settings(args)))
        shown = secrets.mask_known(name.replace(real, masked))
        seen[shown] += 1
        names.append(shown if seen[shown] == 1 else f"{shown} ({seen[shown]})")
    return names


def real_names(suite: Suite) -> dict[str, str]:
    """The real name of each workload, by the name that a result of this suite shows."""
    secrets = Secrets()
    for entry in suite.entries:
        secrets.learn([entry.workload.definition(), *(variant.definition() for variant in entry.variants.values())])
    workloads = [(entry.workload.name, entry.workload.args or ()) for entry in suite.entries]
    return dict(zip(_masked_names(workloads, secrets), dict(workloads), strict=True))


def secrets_of(manifest: Manifest, numbers: dict[str, int] | None = None) -> Secrets:
    secrets = Secrets(numbers)
    secrets.learn([*_distinct_variants(manifest).values(), *(each.definition for each in manifest.workloads)])
    return secrets


def _distinct_variants(manifest: Manifest) -> dict[str, dict[str, Any]]:
    return {repr(variant): variant for entry in manifest.workloads for variant in entry.variants.values()}


def masked_manifest(manifest: Manifest, secrets: Secrets) -> Manifest:
    names = _masked_names([(each.name, each.definition.get("args", ())) for each in manifest.workloads], secrets)
    variants = {
        key: secrets.mask_settings(variant, numbered=True) | {k: variant[k] for k in _OWN_WORDS if k in variant}
        for key, variant in _distinct_variants(manifest).items()
    }
    workloads = [
        entry.model_copy(
            update={
                "name": name,
                "family": name if entry.family == entry.name else secrets.mask_known(entry.family),
                "point": secrets.mask_settings(entry.point, numbered=True),
                "definition": secrets.mask_settings(entry.definition, numbered=True),
                "variants": {key: variants[repr(variant)] for key, variant in entry.variants.items()},
                "search": entry.search and _with_texts_changed(entry.search, secrets.mask),
            }
        )
        for name, entry in zip(names, manifest.workloads, strict=True)
    ]
    return manifest.model_copy(update={"workloads": workloads})


def masked_records(records: Sequence[MatchRecord], secrets: Secrets) -> list[MatchRecord]:
    """Every text is read before any is masked, since what one prints with its name another may print bare."""
    texts: dict[str, str] = {}
    for record in records:
        _with_texts_changed(record, lambda text: texts.setdefault(text, text))
    for text in texts:
        secrets.learn_from_text(text)
    changed = {text: masked for text in texts if (masked := secrets.mask(text)) != text}
    return [_with_texts_changed(each, lambda text: changed.get(text, text)) if changed else each for each in records]


def _with_texts_changed(record: _R, change: Callable[[str], str]) -> _R:
    """A field that is added to a record is covered without being named here."""
    changes = {}
    for field, value in vars(record).items():
        if not value or isinstance(value, int | float) or field in _IDENTITIES or field in _FIGURES:
            continue
        first = value[0] if isinstance(value, list) else None
        changed: Any
        if isinstance(value, BaseModel):
            changed = _with_texts_changed(value, change)
        elif isinstance(first, BaseModel):
            changed = [_with_texts_changed(item, change) for item in value]
        elif isinstance(first, tuple):
            # A profile has many rows and few names.
            if all(change(cell) == cell for cell in set().union(*value) if isinstance(cell, str)):
                continue
            changed = [type(first)(*with_texts_changed(row, change)) for row in value]
        else:
            changed = with_texts_changed(value, change)
        if changed != value:
            changes[field] = changed
    return record.model_copy(update=changes) if changes else record


def for_storage(manifest: Manifest, masked: Manifest, suite_text: str) -> Manifest:
    """The masked manifest if the suite can put its secrets back, and otherwise the real one."""
    stored = masked.model_copy(update={"withheld": _digest(manifest)})
    return stored if masked != manifest and restored(stored, suite_text) is not stored else manifest


def restored(manifest: Manifest, suite_text: str) -> Manifest:
    """With its real names and definitions. It is returned as it is unless the suite has the very values withheld."""
    real = manifest.model_copy(deep=True)
    try:
        suite = tomllib.loads(suite_text)
        for entry, table in zip(real.workloads, suite["workload"], strict=True):
            entry.name = table["name"]
            entry.definition = _filled(entry.definition, table)
            entry.variants = {name: _filled(each, suite["variant"][name]) for name, each in entry.variants.items()}
    except (ValueError, KeyError, TypeError):
        return manifest
    return real if _digest(real) == manifest.withheld else manifest


def _filled(masked: dict[str, Any], real: dict[str, Any]) -> dict[str, Any]:
    return {key: real[key] if MASK in str(value) else value for key, value in masked.items()}


def _digest(manifest: Manifest) -> str:
    real = [manifest.created, *((each.name, each.definition, each.variants) for each in manifest.workloads)]
    return hashlib.sha256(json.dumps(real, sort_keys=True, default=str).encode()).hexdigest()[:16]
