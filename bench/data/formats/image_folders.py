"""A folder of images for each class, as Gluon's ImageFolderDataset takes; or one folder of images with no labels."""

from itertools import chain, zip_longest
from pathlib import Path

import numpy as np

from bench.data import pictures
from bench.data.builder import DatasetBuilder, Part
from bench.data.formats import DataFormat
from bench.errors import UserError
from bench.text import count

SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
_TEST_NAMES = ("val", "valid", "validation", "test")


def _visible(folder: Path) -> list[Path]:
    try:
        return sorted(entry for entry in folder.iterdir() if entry.name[0] != "." and entry.name != "__MACOSX")
    except OSError as error:
        raise UserError(folder, f"cannot list it: {error.strerror}") from None


def _folders(folder: Path) -> list[Path]:
    return [entry for entry in _visible(folder) if entry.is_dir()]


def _files(folder: Path) -> list[Path]:
    return [file for entry in _visible(folder) for file in (_files(entry) if entry.is_dir() else [entry])]


def parts(folder: Path) -> list[Part]:
    inner = {entry.name.lower(): entry for entry in _folders(folder)}
    tests = [inner[name] for name in _TEST_NAMES if name in inner]
    if "train" in inner and _folders(inner["train"]):
        return [Part("train", inner["train"]), *[Part("test", test) for test in tests if _folders(test)][:1]]
    if "train" in inner and tests:
        raise UserError(inner["train"], "it has no folder for each class", "Sort the images into one for each.")
    return [Part("train", folder)] if _images(folder) else []


def _images(folder: Path) -> list[Path]:
    return [file for file in _files(folder) if file.suffix.lower() in SUFFIXES]


def read(builder: DatasetBuilder, part: Part) -> None:
    if not any(map(_images, _folders(part.path))) and (loose := _images(part.path)):
        unlabelled = [pictures.Picture(file, file, np.zeros(0)) for file in loose]
        pictures.store(builder, part, lambda: unlabelled, ["no labels, since they are not in a folder for each class"])
        return
    folders, others = _folders(part.path), sum(entry.is_file() for entry in _visible(part.path))
    if part.split == "train":
        builder.facts.class_names, builder.facts.classes = [folder.name for folder in folders], max(len(folders), 2)
    numbers = {name: number for number, name in enumerate(builder.facts.class_names or [])}
    by_class = []
    for folder in folders:
        files = _files(folder)
        images = [file for file in files if file.suffix.lower() in SUFFIXES]
        if folder.name not in numbers:
            raise UserError(folder, "the training data has no class of this name")
        if not images and part.split == "train":
            raise UserError(folder, "this class has no images", "Add some, or remove the folder.")
        others += len(files) - len(images)
        by_class.append([pictures.Picture(file, file, numbers[folder.name]) for file in images])
    # Classes take turns, so that `rows` and `shuffle = false` still meet them all.
    found = [picture for picture in chain.from_iterable(zip_longest(*by_class)) if picture]
    how = [f"{count(len(folders), 'class', 'classes')}, one for each folder"]
    if others:
        how.append(f"{count(others, 'other file')} left out")
    pictures.store(builder, part, lambda: found, how)


FORMAT = DataFormat("image folder", read, parts_of_folder=parts, last_resort=True)
