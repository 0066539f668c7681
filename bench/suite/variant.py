"""Variants: the ways to execute a workload."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from bench.errors import choose
from bench.protocol.workload import VariantSpec
from bench.suite.component import Model
from bench.suite.fields import BadKey, Count, Items, Python, Table, one_of
from bench.suite.script import Arguments, Script

MODES = ("imperative", "hybridized", "static", "symbolic")
AS_WRITTEN, TUNED = "as-written", "tuned"
_PYTORCHS_NAMES = {"eager": "imperative", "compiled": "hybridized"}
CODE_KEYS = ("model", "script", "args", "revision", "pairs", "framework")
_Mode = Literal["imperative", "hybridized", "static", "symbolic", "as-written"]
_PartsMode = Literal["imperative", "hybridized", "static"]
SCRIPT_KEYS = ("parts", "loader_workers")


def _mode(name: Any) -> Any:
    if not isinstance(name, str):
        return name
    name = choose(name, [*MODES, AS_WRITTEN, *_PYTORCHS_NAMES], "mode")
    return _PYTORCHS_NAMES.get(name, name)


class Variant(Table):
    mode: Annotated[_Mode, BeforeValidator(_mode)] = "hybridized"
    amp: bool = False
    amp_dtype: Annotated[Literal["float16", "bfloat16"], one_of("dtype", "float16", "bfloat16")] | None = None
    dtype: Annotated[Literal["float32", "float16"], one_of("dtype", "float32", "float16")] = "float32"
    fp32_ops: Items[str] = ()
    workers: Annotated[Count, Field(le=1024)] = 1
    scaling: Annotated[Literal["strong", "weak"], one_of("scaling", "strong", "weak")] = "strong"
    env: dict[str, str] = {}
    parts: dict[str, Annotated[_PartsMode, one_of("mode", "imperative", "hybridized", "static")]] | None = None
    loader_workers: Annotated[int, Field(ge=0, le=1024)] | None = None

    # Other code than the workload's.
    model: Model | None = None
    script: Script | None = None
    args: Arguments | None = None
    revision: Annotated[str, Field(min_length=1)] | None = None
    pairs: dict[str, str] | None = None
    framework: Annotated[Literal["pytorch"], one_of("framework", "pytorch")] | None = None
    python: Python | None = None

    @field_validator("env", mode="before")
    @classmethod
    def _as_text(cls, env: Any) -> Any:
        if not isinstance(env, dict):
            return env
        for name, value in env.items():
            if not re.fullmatch(r"[^=\0]+", name) or "\0" in str(value):
                raise BadKey(name, "not a valid environment variable")
        return {name: str(int(value)) if isinstance(value, int) else value for name, value in env.items()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.fp32_ops and not self.amp:
            raise BadKey("fp32_ops", "only AMP has operator lists", "Set amp = true.")
        if self.amp_dtype and not self.amp:
            raise BadKey("amp_dtype", "it is the type that AMP computes in", "Set amp = true.")
        if self.mode == AS_WRITTEN and (self.amp or self.dtype != "float32" or self.workers > 1):
            raise BadKey("mode", "as-written forces no mode or precision, and has one worker", "Choose another mode.")
        if self.parts and self.mode not in ("hybridized", "static"):
            raise BadKey("parts", "it lists the exceptions to the mode hybridized or static", "Choose one of those.")
        if self.spec().bfloat16 and self.dtype == "float16":
            raise BadKey("dtype", "a network that is cast to float16 cannot also compute in bfloat16")
        return self

    @property
    def has_own_code(self) -> bool:
        return any(getattr(self, key) is not None for key in CODE_KEYS)

    def spec(self) -> VariantSpec:
        keys = {key: value for key, value in self if key not in CODE_KEYS}
        code = ascii(self.model_dump(include=set(CODE_KEYS))) if self.has_own_code else ""
        return VariantSpec(**keys, as_written=self.mode == AS_WRITTEN, code=code)

    def definition(self) -> dict[str, Any]:
        """As it is stored. A key added later defaults to None, so that stored variants stay equal to it."""
        return self.model_dump(mode="json", exclude_none=True)


BUILT_IN = {
    AS_WRITTEN: Variant(mode="as-written"),
    "imperative": Variant(mode="imperative"),
    "hybridized": Variant(mode="hybridized"),
    "static": Variant(mode="static"),
    "symbolic": Variant(mode="symbolic"),
    "amp": Variant(mode="hybridized", amp=True),
    "amp-imperative": Variant(mode="imperative", amp=True),
    "amp-symbolic": Variant(mode="symbolic", amp=True),
    "float16": Variant(mode="hybridized", dtype="float16"),
    "amp-bf16": Variant(mode="hybridized", amp=True, amp_dtype="bfloat16"),
}
DEFAULT = ("imperative", "hybridized", "static", "symbolic", "amp")
OTHER_NAMES = {name: BUILT_IN[mode] for name, mode in _PYTORCHS_NAMES.items()}
# Most PyTorch code uses autocast without compiling, and not every model can be compiled.
FOR_PYTORCH = BUILT_IN | {
    **OTHER_NAMES,
    "amp": Variant(mode="imperative", amp=True),
    "amp-bf16": Variant(mode="imperative", amp=True, amp_dtype="bfloat16"),
    "amp-compiled": BUILT_IN["amp"],
}
DEFAULT_FOR_PYTORCH = ("eager", "compiled", "amp", "amp-bf16")
