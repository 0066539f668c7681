"""The ONNX Runtime back end. It only predicts, from files that another back end has exported.

Importing this module does not import ONNX Runtime.
"""

from __future__ import annotations

from bench.protocol.evidence import Started
from bench.protocol.hello import BackEndInfo
from bench.protocol.model_info import ModelInfo
from bench.protocol.requests import Prepare
from bench.protocol.spec import Device, RunSpec
from bench.worker.back_end import BackEnd
from bench.worker.core.framework import Framework
from bench.worker.core.prediction import exported
from bench.worker.core.runner import Runner
from bench.worker.frames import Frames
from bench.worker.onnx.runtime import package


class _OnnxRuntime(Framework):
    def hello(self, device: Device) -> BackEndInfo:
        return BackEndInfo(BACK_END.framework, self.versions(), frozenset({"any_step"}))

    def versions(self) -> dict[str, str]:
        return {**super().versions(), "onnxruntime": package().__version__}

    def prepare(self, request: Prepare) -> ModelInfo:
        raise NotImplementedError

    def start(self, spec: RunSpec) -> tuple[Runner, Started]:
        return exported.start(spec, self.paths, self.breadcrumb)


class _OnnxBackEnd(BackEnd):
    framework = "ONNX Runtime"
    frames = Frames("onnxruntime")

    def import_framework(self, zoo: bool) -> type[Framework]:
        package()
        return _OnnxRuntime


BACK_END = _OnnxBackEnd()
