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
MODES_WITH_PARTS = ("hybridized", "static")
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
    """`imperative` (or `eager`), `hybridized` (or `compiled`), `static`, `symbolic`, or for a script `as-written`."""
    amp: bool = False
    """Automatic mixed precision."""
    amp_dtype: Annotated[Literal["float16", "bfloat16"], one_of("dtype", "float16", "bfloat16")] | None = None
    """`float16`, the default, or `bfloat16`."""
    dtype: Annotated[Literal["float32", "float16"], one_of("dtype", "float32", "float16")] = "float32"
    """`float16` casts the network, with float32 master weights and no loss scaling."""
    fp32_ops: Items[str] = ()
    """Operators that AMP keeps in float32."""
    workers: Annotated[Count, Field(le=1024)] = 1
    """[Horovod](clusters.md#horovod) ranks."""
    scaling: Annotated[Literal["strong", "weak"], one_of("scaling", "strong", "weak")] = "strong"
    """`strong` splits the batch among them, and `weak` gives each a whole batch."""
    env: dict[str, str] = {}
    """Environment variables, set before the framework is imported."""
    parts: dict[str, Annotated[_PartsMode, one_of("mode", "imperative", "hybridized", "static")]] | None = None
    """A script's blocks or layers that get another mode, as in `{ l2loss0 = "imperative" }`."""
    loader_workers: Annotated[int, Field(ge=0, le=1024)] | None = None
    """`num_workers` of a script's DataLoader."""

    runtime: Annotated[Literal["onnx"], one_of("runtime", "onnx")] | None = None
    """`onnx` predicts with ONNX Runtime."""
    int8: bool | None = None
    """Predicts in int8."""
    fp32_layers: Items[str] | None = None
    """Layers that int8 leaves alone."""

    model: Model | None = None
    """[Other code](other-code.md): a model of its own."""
    script: Script | None = None
    """A script of its own."""
    args: Arguments | None = None
    """Arguments of its own."""
    revision: Annotated[str, Field(min_length=1)] | None = None
    """The code as of this git revision."""
    pairs: dict[str, str] | None = None
    """Parameters paired by hand, as in `{ "its.weight" = "the_workloads.weight" }`."""
    framework: Annotated[Literal["pytorch"], one_of("framework", "pytorch")] | None = None
    """`pytorch`, if nothing else shows that its model is a port."""
    python: Python | None = None
    """An interpreter of its own."""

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
        if self.parts and self.mode not in MODES_WITH_PARTS:
            raise BadKey("parts", "it lists the exceptions to the mode hybridized or static", "Choose one of those.")
        if self.spec().bfloat16 and self.dtype == "float16":
            raise BadKey("dtype", "a network that is cast to float16 cannot also compute in bfloat16")
        if self.fp32_layers is not None and not self.int8:
            raise BadKey("fp32_layers", "it lists the layers that int8 leaves alone", "Set int8 = true.")
        if self.spec().is_exported and (self.spec().half or self.has_own_code or self.mode == "imperative"):
            cause = "an export is made from the graph of the workload's own model, in float32"
            raise BadKey("runtime" if self.runtime else "int8", cause, "Give it no other code, precision or mode.")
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
    "int8": Variant(mode="static", int8=True),
    "onnx": Variant(runtime="onnx"),
    "onnx-int8": Variant(runtime="onnx", int8=True),
}
DEFAULT = ("imperative", "hybridized", "static", "symbolic", "amp")
DEFAULT_FOR_PREDICTION = (*DEFAULT, "int8", "onnx", "onnx-int8")
OTHER_NAMES = {name: BUILT_IN[mode] for name, mode in _PYTORCHS_NAMES.items()}
# Most PyTorch code uses autocast without compiling, and not every model can be compiled.
FOR_PYTORCH = BUILT_IN | {
    **OTHER_NAMES,
    "amp": Variant(mode="imperative", amp=True),
    "amp-bf16": Variant(mode="imperative", amp=True, amp_dtype="bfloat16"),
    "amp-compiled": BUILT_IN["amp"],
}
DEFAULT_FOR_PYTORCH = ("eager", "compiled", "amp", "amp-bf16")
