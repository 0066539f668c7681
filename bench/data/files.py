"""Tells what kind of data a path holds, and hands it to that kind's reader."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.data import cifar, csv_files, idx, image_folders, npz, published
from bench.data.intake import Intake, Part, reading
from bench.errors import UserError
from bench.suite.source import CSV_KEYS, labels_beside
from bench.text import listing

Reader = Callable[[Intake, Part], None]
_DATA_SUFFIXES = (".csv", ".tsv", ".npz", ".npy", ".rec", ".tar")
_FORMATS = "Data can be CSV, IDX, CIFAR binary, RecordIO (.rec), .npz, or a folder with a folder of images per class."
_FOREIGN = {b"\xd0\xcf\x11\xe0": "a workbook", b"PAR1": "Parquet", b"\x89HDF": "HDF5", b"\x80\x02}": "a pickle"}


@dataclass(frozen=True)
class Engine:
    """What only a worker has."""

    local: Callable[[str], Path]
    read_recordio: Reader


def fill(intake: Intake, engine: Engine | None) -> None:
    source = intake.source

    def local(path: str | None) -> Path | None:
        return None if not path else engine.local(path) if engine and not source.on_nodes else Path(path)

    parts = _splits(Part("train", local(source.path) or published.locate(source.name or ""), local(source.labels)))
    if test := local(source.test):
        given = _splits(Part("test", test, local(source.test_labels)))[-1]
        parts = [parts[0], (given[0], Part("test", given[1].path, given[1].labels))]
    csv = csv_files.Reader(intake)
    if "CSV" not in dict(parts) and (keys := [key for key in CSV_KEYS if getattr(source, key) is not None]):
        raise UserError(parts[0][1].path, f"data.{keys[0]} is for CSV files, and this is {parts[0][0]} data")
    readers: dict[str, Reader] = {
        "CSV": lambda _, part: csv.read(part),
        "IDX": idx.read,
        "CIFAR": cifar.read,
        ".npz": npz.read,
        ".npy": npz.read_npy,
        "image folder": image_folders.read,
    } | ({"RecordIO": engine.read_recordio} if engine else {})
    for kind, part in parts:
        if kind not in readers:
            raise UserError(part.path, "this is a RecordIO file", "Give its own path, with a name that ends in .rec.")
        if part.labels and kind not in ("CSV", "IDX", ".npy"):
            raise UserError(part.path, f"{kind} data has its own labels", f"Remove {part.labels_key}.")
        if source.name and kind != ("CIFAR" if source.name == "cifar10" else "IDX"):
            raise UserError(part.path, f"this is {kind} data, not the files of {source.name}", "Give the path alone.")
        readers[kind](intake, part)


def _splits(part: Part) -> list[tuple[str, Part]]:
    """Each split that a path holds, with its kind."""
    if not part.path.is_dir():
        kind = _kind(part.path)
        if kind == "tar":
            return [("CIFAR", Part(split, part.path)) for split in cifar.splits_in_archive(part.path)]
        return [(kind, part)]
    if part.labels:
        raise UserError(part.path, f"a folder cannot be paired with {part.labels_key}", "Give the file of inputs.")
    if (part.path / "JPEGImages").is_dir():
        raise UserError(part.path, "this is a VOC folder", "It needs a detection or segmentation model.")
    for kind, module in (("IDX", idx), ("CIFAR", cifar), ("image folder", image_folders)):
        if parts := module.parts(part.path):
            return [(kind, found) for found in parts]
    files = [
        file for file in sorted(part.path.iterdir()) if file.name.lower().removesuffix(".gz").endswith(_DATA_SUFFIXES)
    ]
    partners = {labels_beside(file) for file in files}
    files = [file for file in files if file not in partners and file.is_file()]
    if len(files) == 1:
        return _splits(Part(part.split, files[0]))
    if files:
        cause = f"it holds several data files, such as {listing(file.name for file in files[:4])}"
        raise UserError(part.path, cause, "Give the path of one, and any test file as data.test.")
    raise UserError(part.path, "there is no data that can be read in this folder", _FORMATS)


def _kind(path: Path) -> str:
    with reading(path) as stream:
        head = stream.read(512)
    name = path.name.lower().removesuffix(".gz")
    if name.endswith(".bin"):
        return "CIFAR"
    if name.endswith(".rec") or head.startswith(b"\x0a\x23\xd7\xce"):
        return "RecordIO"
    if name.endswith(".npz") or head.startswith(b"PK\x03\x04"):
        return ".npz"
    if head.startswith(b"\x93NUMPY"):
        return ".npy"
    if head[257:262] == b"ustar":
        return "tar"
    for magic, what in _FOREIGN.items():
        if head.startswith(magic):
            raise UserError(path, f"it is {what}", _FORMATS)
    return "IDX" if idx.recognizes(head) else "CSV"
