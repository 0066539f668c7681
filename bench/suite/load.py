"""From a suite file and flags to a Suite. A flag overrides a workload's key, which overrides the top level's."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.errors import UserError, choose, nearest
from bench.protocol.workload import DEFAULT_BATCH_SIZE
from bench.suite import frameworks, model_file, own_code, ports, prediction, script, sweep, variant
from bench.suite.document import Document, Location, Mistake, within
from bench.suite.fields import canonical_keys
from bench.suite.plan import Settings, Suite, SuiteEntry
from bench.suite.source import Source, as_table, refuse_oversized_files
from bench.suite.variant import Variant
from bench.suite.workload import LENGTHS, MODEL_KEYS, SCRIPT_KEYS, Workload
from bench.text import encodable

DEFAULT_SUITE = Path(__file__).with_name("default.toml")
MAX_MATCHES = 100_000
FLAG_KEYS = {"lr": "optimizer.learning_rate", "label": "data.label", "ignore": "data.ignore"}
_WORKLOAD_KEYS = [*Workload.model_fields, "sweep"]


def load_suite(
    source: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    flags: Mapping[str, Any] | None = None,
    only: Sequence[str] = (),
) -> Suite:
    """Read a suite file, or a dict of the same shape. With neither, the flags describe it, or it is the default."""
    given = {name: value for name, value in (flags or {}).items() if value is not None}
    given = ports.with_a_reference_as_the_model(given)
    if "port" in given and source is None and "model" not in given:
        raise UserError("--port", "it needs the MXNet model too", "Give --model, or --against with a reference.")
    if isinstance(source, Mapping):
        document = Document(None, "", dict(source))
    elif source is not None:
        document = Document.read(Path(source).expanduser())
    elif given.keys() & set(SCRIPT_KEYS):
        document = Document(None, "", {})
    elif given.keys() & {"model", "data"}:
        document = Document(None, "", {"model": "mlp"})
    else:
        document = Document.read(DEFAULT_SUITE)
    try:
        settings, entries = _Loader(document, given).load()
    except Mistake as mistake:
        raise mistake.at(document.place(mistake.location)) from None
    name = document.path.stem if document.path else entries[0].family
    chosen = _select(entries, only)
    # A result begins by hashing its files, so the reader would come to one that is too large only hours later.
    sources = {str(data): data for entry in chosen if (data := entry.workload.data)}
    refuse_oversized_files(dict.fromkeys(file for data in sources.values() for file in data.files()))
    return Suite(name, document.path and document.path.absolute(), settings, chosen)


def _select(entries: list[SuiteEntry], only: Sequence[str]) -> tuple[SuiteEntry, ...]:
    known = {name for entry in entries for name in (entry.workload.name, entry.family)}
    for name in only:
        if name not in known:
            raise UserError("--workload", f"unknown workload {name!r}", nearest(name, known))
    return tuple(entry for entry in entries if not only or {entry.workload.name, entry.family} & set(only))


class _Loader:
    def __init__(self, document: Document, flags: dict[str, Any]) -> None:
        self.document = document
        self.folder = document.path.absolute().parent if document.path else Path.cwd()
        self.flags: dict[str, tuple[str, Any]] = {}
        self._against, self._port = flags.pop("against", None), flags.pop("port", None)
        self._ports_python = _from_here("python", flags.pop("python", None)) if self._port else None
        if self._against and self._port:
            raise UserError("--port", "it cannot be given with --against, unless that names a reference")
        for name, value in flags.items():
            if name not in (valid := [*Workload.model_fields, *Settings.model_fields, *FLAG_KEYS]):
                raise UserError(name, "unknown option", nearest(name, valid))
            flag = "the arguments after --" if name == "args" else f"--{name.replace('_', '-')}"
            self.flags[FLAG_KEYS.get(name, name)] = (flag, _from_here(name, value))
        if self.flags.keys() >= LENGTHS:
            raise UserError("--steps", "it cannot be given with --epochs")
        self._matches = 0

    def load(self) -> tuple[Settings, list[SuiteEntry]]:
        with within():
            top = canonical_keys(self.document.table, [*_WORKLOAD_KEYS, *Settings.model_fields, "variant", "workload"])
        table = {key: top.pop(key) for key in Settings.model_fields if key in top}
        try:
            with within():
                settings = Settings.model_validate(
                    table | {k: v for k, (_, v) in self.flags.items() if k in Settings.model_fields}
                )
        except Mistake as mistake:
            raise self._placed(mistake, {key: (key,) for key in table}, 0) from None
        self.flags = {key: flag for key, flag in self.flags.items() if key not in Settings.model_fields}
        if settings.accelerator and settings.device == "cpu":
            raise Mistake(("accelerator",), 'an accelerator cannot be used with device = "cpu"')
        tables = top.pop("variant", {})
        self._for_mxnet = variant.OTHER_NAMES | self._variants(tables, variant.BUILT_IN)
        self._for_pytorch = self._variants(tables, variant.FOR_PYTORCH, mode="imperative")
        tables = top.pop("workload", [{}])
        if isinstance(tables, dict):
            tables = [tables]
        if not isinstance(tables, list) or not tables or not all(isinstance(table, dict) for table in tables):
            raise Mistake(("workload",), "expected one or more [[workload]] tables")
        entries: dict[str, SuiteEntry] = {}
        for index, table in enumerate(tables):
            for entry in self._entries(index, table, top):
                if entries.setdefault(entry.workload.name, entry) is not entry:
                    cause = f"two workloads are named {entry.workload.name!r}"
                    raise Mistake(("workload", index, "name"), cause, "Give each a name of its own.")
        return settings, list(entries.values())

    def _variants(self, tables: Any, built_in: dict[str, Variant], **defaults: str) -> dict[str, Variant]:
        """The built-in variants with those that the suite defines. A table with a built-in name changes that one."""
        variants = dict(built_in)
        if not isinstance(tables, dict):
            raise Mistake(("variant",), "expected [variant.NAME] tables", "The list to run is `variants`.")
        for name, table in tables.items():
            with within("variant", name):
                if not name.strip() or "," in name:
                    raise ValueError("a variant's name must not be empty or hold a comma")
                if name in built_in and isinstance(table, dict):
                    table = built_in[name].model_dump(exclude_none=True) | canonical_keys(table, Variant.model_fields)
                elif isinstance(table, dict):
                    table = canonical_keys(table, Variant.model_fields)
                    table = table if table.keys() & {"runtime", "int8"} else defaults | table  # An export is a graph.
                variants[name] = Variant.model_validate(table, context={"folder": self.folder})
        return variants

    def _entries(self, index: int, own: dict[str, Any], defaults: dict[str, Any]) -> list[SuiteEntry]:
        with within("workload", index):
            own = canonical_keys(own, _WORKLOAD_KEYS)
        # A suite may hold both scripts and models, and each takes only the defaults that are meant for its kind.
        unwanted = {*(MODEL_KEYS if own.keys() & {"script", "module"} else SCRIPT_KEYS if "model" in own else ())}
        unwanted |= LENGTHS if own.keys() & LENGTHS else set()
        table = {key: value for key, value in defaults.items() if key not in unwanted}
        origins: dict[str, Location] = {key: (key,) for key in table} | {key: ("workload", index, key) for key in own}
        for key, value in own.items():
            if key == "optimizer" and isinstance(value, dict) and "name" not in map(str.lower, value):
                for option, item in value.items():
                    sweep.assign(table, f"optimizer.{option}", item)
            else:
                table[key] = value
        with within(*origins.get("sweep", ())):
            axes = sweep.axes(table.pop("sweep", {}))
        axes = {key: values for key, values in axes.items() if not self._overridden(key)}
        origins |= {key: (*origins["sweep"], key) for key in axes}
        entries = []
        for point in sweep.points(axes):
            try:
                entries.append(self._entry(dict(table), point))
            except Mistake as mistake:
                raise self._placed(mistake, origins, index) from None
            self._matches += len(entries[-1].workload.seeds)
            if self._matches > MAX_MATCHES:
                location = origins.get("sweep") or origins.get("seeds", ("workload", index))
                cause = f"the suite has more than {MAX_MATCHES:,} matches"
                raise Mistake(location, cause, "Use fewer seeds or values, or split it.")
        return sweep.on_equal_samples(entries)

    def _overridden(self, key: str) -> bool:
        return any(flag in (key, key.split(".")[0]) or {flag, key} <= LENGTHS for flag in self.flags)

    def _entry(self, table: dict[str, Any], point: dict[str, Any]) -> SuiteEntry:
        changes = point | {key: value for key, (_, value) in self.flags.items()}
        # Setting a whole table, or its name, would undo an option that was set earlier, so options go last.
        for key in sorted(changes, key=lambda key: ("." in key, not key.lower().endswith(".name"))):
            if key.startswith("data."):
                self._spell_out_data(table, key)
            sweep.assign(table, key, changes[key])
        with within():
            if "module" in table:
                self._find_module(table)
            workload = Workload.model_validate({"name": "?", **table}, context={"folder": self.folder})
        workload = workload.with_script(workload.script) if workload.script else workload
        model = workload.model
        if model.is_reference:
            with within():
                workload = ports.as_recorded(workload, table.keys() | changes.keys())
        if workload.script and not workload.folder and "script" in self.flags:
            from_here = script.is_meant_for(Path.cwd(), Path(workload.script), workload.args or ())
            workload = workload.but(folder=str(Path.cwd()) if from_here else None)
        for key in ("crop", "flip"):
            if model.task != "classification" and getattr(workload.data, key, None):
                raise Mistake(("data", key), f"{key} would move the image away from its boxes or mask", "Remove it.")
        stem = workload.module or (Path(model.name).stem.removesuffix("-symbol") if model.is_file else model.name)
        family = table.get("name", "workload" if {"model", "model.name"} & point.keys() else encodable(stem))
        workload = workload.but(name=family + sweep.label(point), data=_data(workload)).with_defaults()
        with within():
            back_end = frameworks.back_end_of(workload)
            workload = frameworks.checked(workload, back_end, table.keys() | changes.keys())
        known = self._for_pytorch if back_end == frameworks.PYTORCH else self._for_mxnet
        wanted = workload.variants
        if "variants" not in table and (known is self._for_pytorch or workload.predict):
            wanted = variant.DEFAULT_FOR_PYTORCH if known is self._for_pytorch else variant.DEFAULT_FOR_PREDICTION
        if model.is_reference:
            known = {ports.REFERENCE: variant.BUILT_IN["imperative"]} | known
        if "variants" not in table and (self._port or model.is_reference):
            wanted = (ports.REFERENCE if model.is_reference else "imperative",)
        with within("variants"):
            names = [choose(name, known, "variant") for name in wanted]
            if len(set(names)) < len(names):
                raise ValueError("a variant is listed twice")
        variants, own = self._with_own_code({name: known[name] for name in names}, workload)
        back_ends = {"": back_end} | {name: frameworks.back_end_of(code, variants[name]) for name, code in own.items()}
        back_ends |= {name: frameworks.ONNX for name, chosen in variants.items() if chosen.runtime}
        prediction.check(workload, variants, back_end, changes.keys())
        if model.is_reference:
            ports.check_variants(variants, back_ends)
        if back_end == frameworks.PYTORCH and (None in back_ends.values() or self._port):
            fix = "Give the MXNet model as the workload's, and the port with --port or as a variant's `model`."
            raise Mistake(("model",), "a PyTorch model is compared with an MXNet one only as its port", fix)
        for name, chosen in variants.items():
            if chosen.spec().as_written and not workload.script:
                raise Mistake(("variants",), f"{name} is for a training script, and this workload has a model")
            if not workload.script and (keys := [k for k in variant.SCRIPT_KEYS if getattr(chosen, k) is not None]):
                raise Mistake(("variants",), f"{name} has `{keys[0]}`, which is for a training script")
            batch = chosen.spec().global_batch(workload.batch_size or DEFAULT_BATCH_SIZE)
            if batch % chosen.workers:
                raise Mistake(
                    ("batch_size",), f"{batch} rows do not divide among the {chosen.workers} workers of {name}"
                )
        entry = SuiteEntry(workload.but(variants=tuple(variants)), variants, family, point, own, back_ends)
        if workload.tune and not entry.is_run_alone:
            raise Mistake(
                ("tune",), "it tunes one process on a whole machine, so not several workers or a slot's cores"
            )
        if workload.tune and next(iter(variants.values())).spec().is_exported:
            raise Mistake(("tune",), "it starts from the first variant, which must not be an export")
        if workload.tune and (own or any(each.python for each in variants.values())):
            raise Mistake(("tune",), "it tunes one piece of code, and the variants run several")
        return entry

    def _find_module(self, table: dict[str, Any]) -> None:
        """Fill in its `script` and its `folder`. A result's own suite has both already."""
        if self.flags.keys() >= {"script", "module"}:
            raise UserError("--module", "it cannot be given with --script")
        folder = table.setdefault("folder", str(Path.cwd() if "module" in self.flags else self.folder))
        if "script" not in table or "module" in self.flags:
            python = str(table["python"]) if table.get("python") else None
            python = str(self.folder / os.path.expanduser(python)) if python and "/" in python else python
            root = Path(os.path.normpath(self.folder / os.path.expanduser(str(folder))))
            table["script"] = script.file_of_module(table["module"], root, python)

    def _with_own_code(
        self, variants: dict[str, Variant], workload: Workload
    ) -> tuple[dict[str, Variant], dict[str, Workload]]:
        if self._against and "variants" in self.flags and len(variants) > 1:
            raise UserError("--variants", "with --against it can name only one, in which both sides then run")
        own: dict[str, Workload] = {}
        try:
            if self._against:
                way = next(iter(variants.values())) if "variants" in self.flags else None
                with within():
                    variants = own_code.against(os.fspath(self._against), workload, way)
            if self._port:
                with within():
                    variants = variants | {ports.PORT: ports.variant_of(os.fspath(self._port), self._ports_python)}
            for name in [name for name in variants if variants[name].has_own_code]:
                with within("variant", name):
                    variants[name], own[name] = own_code.resolved(variants[name], workload)
        except Mistake as mistake:
            flag = "--against" if self._against else "--port" if self._port else None
            raise mistake.at(flag or self.document.place(mistake.location)) from None
        return variants, own

    def _spell_out_data(self, table: dict[str, Any], key: str) -> None:
        """Turn `data = "rows.csv"` into a table, so that the option `key` can be added to it."""
        if isinstance(data := table.get("data"), str):
            table["data"] = as_table(data, self.folder / data)
        elif data is None and key in self.flags:
            raise UserError(self.flags[key][0], "it is for the columns of a CSV file", "Give the file with --data.")

    def _placed(self, mistake: Mistake, origins: dict[str, Location], index: int) -> Exception:
        """The same mistake, at the flag, sweep, workload or top-level key that its value came from."""
        for depth in (2, 1):
            key = ".".join(map(str, mistake.location[:depth]))
            if depth == 1 and key not in origins:
                key = next((flag for flag in self.flags if flag.partition(".")[0] == key), key)
            if key in self.flags:
                return mistake.at(self.flags[key][0])
            if key in origins:
                return Mistake((*origins[key], *mistake.location[depth:]), mistake.cause, mistake.fix)
        return Mistake(("workload", index, *mistake.location), mistake.cause, mistake.fix)


def _from_here(name: str, value: Any) -> Any:
    """A path in a flag is relative to the current folder, not to the suite."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if name == "writes" and isinstance(value, list | tuple):
        return [_from_here(name, each) for each in value]
    if name in ("script", "folder", "writes") and isinstance(value, str) and value:
        return os.path.abspath(os.path.expanduser(value))
    if name == "python" and isinstance(value, str) and "/" in value:
        return os.path.abspath(os.path.expanduser(value))
    if name in ("model", "data", "params") and isinstance(value, str):
        path = os.path.expanduser(value)
        if "/" in value or value.lower().endswith((".py", ".json")) or ("." in value and os.path.exists(path)):
            return os.path.abspath(path)
    return value


def _data(workload: Workload) -> Source | None:
    """The workload's data: its own key, else the model file's data(), else digits."""
    path = Path(workload.model.name)
    if workload.script or workload.model.is_reference:
        return None
    names = model_file.check_python(path) if workload.model.is_python else set()
    if workload.model.is_file and not workload.model.is_python:
        model_file.check_symbol(path)
    if workload.data or names & {"data", "*"}:
        return workload.data
    return Source(name="digits" if workload.model.task == "classification" else "synthetic")
