"""Parts of a workload that are named from a catalogue and take options: `{ name = "sgd", momentum = 0.9 }`."""

from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationInfo, model_serializer, model_validator
from pydantic_core import to_jsonable_python

from bench.errors import choose
from bench.protocol import reference
from bench.protocol.workload import Choice, ModelSpec
from bench.suite import catalogue
from bench.suite.fields import BadKey, absolute, canonical_keys, existing


class Component(BaseModel):
    model_config = ConfigDict(frozen=True)
    kind: ClassVar[str]
    section: ClassVar[str]

    name: str
    options: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _split(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str):
            value = {"name": value}
        if not isinstance(value, dict):
            raise ValueError(f"expected a name or a table, not {value!r}")
        options = {"name" if key.lower() == "name" else key: option for key, option in value.items()}
        name = options.pop("name", None)
        if not isinstance(name, str):
            raise ValueError(f'the {cls.kind} needs a name, as in {{ name = "..." }}')
        name, options = cls.resolve(name, options, info)
        return {"name": name, "options": options}

    @classmethod
    def resolve(cls, name: str, options: dict[str, Any], info: ValidationInfo) -> tuple[str, dict[str, Any]]:
        known = catalogue.section(cls.section)
        name = choose(name, known, cls.kind)
        kinds: dict[str, str] = known[name]
        options = canonical_keys(options, kinds, f"{name} option")
        for key, value in options.items():
            _check_kind(key, value, kinds[key].rstrip("!"))
        for key, kind in kinds.items():
            if kind.endswith("!") and key not in options:
                raise ValueError(f"{name} needs the option {key!r}")
        return name, options

    @model_serializer
    def _flat(self) -> dict[str, Any]:
        return {"name": self.name, **self.options}

    def spec(self) -> Choice | ModelSpec:
        return Choice(self.name, self.options)

    def __str__(self) -> str:
        options = ", ".join(f"{key}={value}" for key, value in self.options.items())
        return f"{self.name} ({options})" if options else self.name


def _check_kind(key: str, value: Any, kind: str) -> None:
    def number(item: Any) -> bool:
        return type(item) in (int, float) and abs(item) < float("inf")

    fits = {
        "a number": number(value),
        "true or false": isinstance(value, bool),
        "text": isinstance(value, str),
        "a list of numbers": isinstance(value, list) and bool(value) and all(map(number, value)),
    }
    if not fits[kind]:
        raise BadKey(key, f"expected {kind}, not {value!r}")


class Optimizer(Component):
    kind = "optimizer"
    section = "optimizers"

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, value in self.options.items():
            if not isinstance(value, str) and value < 0 and key != "clip_gradient":
                raise BadKey(key, f"must not be negative, but is {value}")
        return self

    def spec(self) -> Choice:
        """In MXNet, a negative `clip_gradient` means that nothing is clipped."""
        return Choice(self.name, {key: v for key, v in self.options.items() if not (key == "clip_gradient" and v < 0)})


class Initializer(Component):
    kind = "initializer"
    section = "initializers"


class Schedule(Component):
    kind = "schedule"
    section = "schedules"


class Loss(Component):
    kind = "loss"
    section = "losses"


class Model(Component):
    """A built-in or zoo name, or the absolute path of a model file, an exported symbol or a reference."""

    kind = "model"

    @classmethod
    def resolve(cls, name: str, options: dict[str, Any], info: ValidationInfo) -> tuple[str, dict[str, Any]]:
        if name.lower().endswith((".py", ".json", reference.SUFFIX)) or (info.data or {}).get("script"):
            if options:
                raise BadKey(next(iter(options)), "a model from a file takes no options")
            return existing(name, info), options
        try:
            name = choose(name, [*catalogue.BUILT_IN_MODELS, *catalogue.section("models")], "model")
        except ValueError:
            if "/" in name or absolute(name, info).exists():
                raise ValueError(f"{name!r} is neither a .py file nor an exported -symbol.json") from None
            raise
        if name in catalogue.BUILT_IN_MODELS:
            kinds = catalogue.BUILT_IN_MODELS[name]
            options = canonical_keys(options, kinds, f"{name} option")
            for key, value in options.items():
                _check_kind(key, value, kinds[key])
        return name, options

    def spec(self) -> ModelSpec:
        options = to_jsonable_python(self.options)
        if self.is_file:
            return ModelSpec("python" if self.is_python else "exported", self.name)
        return ModelSpec("zoo" if self.in_zoo else "built_in", self.name, options, self.task)

    @property
    def is_file(self) -> bool:
        return self.name.startswith("/")

    @property
    def is_python(self) -> bool:
        return self.is_file and self.name.lower().endswith((".py", ".ipynb"))

    @property
    def is_reference(self) -> bool:
        return self.is_file and self.name.lower().endswith(reference.SUFFIX)

    @property
    def in_zoo(self) -> bool:
        return self.name in catalogue.section("models")

    @property
    def task(self) -> str:
        """`classification`, `ssd`, `yolo` or `segmentation`."""
        return str(catalogue.section("models").get(self.name, "classification"))
