"""How PyTorch says what it can do, and starts a run."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch._dynamo  # An optimizer imports this, which takes seconds. Here it is done once, before the forks.

from bench.protocol.arrays import hash_weights
from bench.protocol.dataset import Dataset
from bench.protocol.evidence import Started
from bench.protocol.hello import Ability, BackEndInfo, Phrases
from bench.protocol.model_info import ModelInfo
from bench.protocol.requests import Prepare, SaveState
from bench.protocol.spec import Device, RunSpec
from bench.protocol.workload import WorkloadSpec
from bench.worker.batches.order import Batches
from bench.worker.core.framework import Framework
from bench.worker.core.runner import Runner
from bench.worker.torch import data, like_mxnet, no_draws, precision, settings
from bench.worker.torch.model import Model, run_file
from bench.worker.torch.predictor import TorchPredictor
from bench.worker.torch.prepare import prepare
from bench.worker.torch.runner import TorchRunner
from bench.worker.torch.same_draws import TorchSameDraws
from bench.worker.torch.tensors import seed_everything

_ABILITIES: tuple[Ability, ...] = (
    *("set_up", "any_step", "probe", "float64", "record", "health", "profile", "follow", "origins", "bfloat16", "gpu"),
)
_SWITCH_PREFIXES = ("TORCH", "PYTORCH_", "OMP_", "MKL_", "DNNL_", "ONEDNN_", "CUDNN_", "NVIDIA_TF32_")
_PHRASES = Phrases(
    when_traced="when it is compiled",
    register_layers="hold the layers in an nn.ModuleList or an nn.ModuleDict: parameters() does not look inside a list",
    freeze="call requires_grad_(False) on it",
    take_probabilities="if AMP is not wanted, use BCELoss, which takes probabilities",
    batch_norm="batch_norm",
)


class PyTorch(Framework):
    def hello(self, device: Device) -> BackEndInfo:
        settings.apply()
        problems: dict[Ability, str | None] = {"gpu": _gpu_problem(device)}
        if device.kind == "gpu" and not problems["gpu"] and torch.cuda.get_device_capability(device.index) < (8, 0):
            problems["bfloat16"] = "this card has no bfloat16; those from the A100 on have"
        return BackEndInfo(
            "PyTorch",
            self.versions(),
            frozenset(_ABILITIES),
            {ability: problem for ability, problem in problems.items() if problem},
            built_for_gpu=bool(torch.version.cuda),
            emulated=precision.emulated_dtypes(device),
            modes_draw_alike=False,
            gpu_settings=settings.read(device),
            threads=torch.get_num_threads(),
            switch_prefixes=_SWITCH_PREFIXES,
            float32_substitutes=dict(precision.FLOAT32_SUBSTITUTES),
            download_cache=os.path.dirname(torch.hub.get_dir()),
            phrases=_PHRASES,
        )

    def versions(self) -> dict[str, str]:
        return {**super().versions(), "torch": str(torch.__version__)}

    def device_memory_mb(self, device: Device) -> float | None:
        """PyTorch knows how much its own process holds, so other work on the card does not count."""
        return torch.cuda.memory_reserved(device.index) / 2**20 if device.kind == "gpu" else None

    def prepare(self, request: Prepare) -> ModelInfo:
        return prepare(request, self.paths)

    def start(self, spec: RunSpec) -> tuple[Runner, Started]:
        info, details = spec.model_info, spec.model_info.details
        if spec.no_draws and spec.variant.traced:
            no_draws.wrap_functions()
        started = time.perf_counter()
        model = Model(spec.workload, spec.seed, spec.device, self.paths, details["is_port"])
        batches = Batches(model.dataset, spec.workload, spec.seed, spec.batch_size, info.data.image_size)
        model.dtypes = details["dtypes"]
        if details["is_tied"]:
            like_mxnet.tie_group_norms(model.net)
        model.make_lazy_weights(model.to_device(batches[0]))
        if spec.workload.predict:
            predictor = TorchPredictor(spec, self.breadcrumb, batches, model)
            return predictor, Started(hash_weights(info.weights), time.perf_counter() - started)
        model.freeze()
        runner = TorchRunner(spec, self.breadcrumb, batches, model)
        runner.load(info.weights)
        seed_everything(spec.seed)
        return runner, Started(hash_weights(runner.get_weights()), 0.0)

    def own_handlers(self, runner: Callable[[], Any]) -> dict[type, Callable[[Any], Any]]:
        return {SaveState: lambda request: runner().save_state(request)}

    def same_draws(self, seed: int) -> TorchSameDraws:
        return TorchSameDraws(seed)

    def open_data(self, workload: WorkloadSpec, seed: int, apart: Path | None = None) -> Dataset:
        return data.obtain(workload, run_file(workload, self.paths) if apart else None, seed, self.paths, apart)


def _gpu_problem(device: Device) -> str | None:
    if not torch.version.cuda:
        return "this PyTorch was built without CUDA"
    if device.kind != "gpu":
        return None
    try:
        (torch.ones(2, 2, device=settings.torch_device(device)) * 2).sum().item()
    except (RuntimeError, AssertionError) as error:
        return f"PyTorch cannot compute on it: {str(error).strip().splitlines()[0]}"
    return None
