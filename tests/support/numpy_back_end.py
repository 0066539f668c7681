"""A whole back end, as an example: it trains a linear classifier in NumPy."""

import numpy as np

from bench.protocol.arrays import hash_weights
from bench.protocol.dataset import Dataset
from bench.protocol.evidence import Started
from bench.protocol.hello import BackEndInfo
from bench.protocol.model_info import DataInfo, ModelInfo, VariantInfo
from bench.worker.back_end import BackEnd
from bench.worker.batches import folders
from bench.worker.batches.order import Batches
from bench.worker.core.framework import Framework
from bench.worker.core.model_runner import ModelRunner, Staged
from bench.worker.frames import Frames


class Linear(ModelRunner):
    def __init__(self, spec, breadcrumb, batches):
        super().__init__(spec, breadcrumb, batches)
        self.weight = spec.model_info.weights["weight"].copy()
        self.gradient = np.zeros_like(self.weight)

    def to_device(self, batch):
        return Staged([batch.inputs[0].reshape(len(batch.rows), -1)], [batch.labels[0].astype(int)], batch.rows)

    def predictor(self, batch):
        return lambda batch: batch.inputs[0] @ self.weight

    def loss_of(self, outputs, batch):
        return np.log(np.exp(outputs).sum(1)) - outputs[np.arange(len(outputs)), batch.labels[0]]

    def forward(self, batch):
        self.batch, self.outputs = batch, batch.inputs[0] @ self.weight

    def compute_loss(self, batch):
        self.loss = self.loss_of(self.outputs, batch)

    def backward(self):
        shares = np.exp(self.outputs) / np.exp(self.outputs).sum(1, keepdims=True)
        self.gradient[:] = self.batch.inputs[0].T @ (shares - np.eye(shares.shape[1])[self.batch.labels[0]])

    def update(self):
        self.weight -= self.spec.workload.optimizer.options["learning_rate"] * self.gradient / len(self.batch.rows)

    def weights(self):
        return {"weight": self.weight}

    def gradients(self):
        return {"weight": self.gradient}

    def write(self, tensor, values):
        tensor[:] = values


class NumPy(Framework):
    def hello(self, device):
        return BackEndInfo("NumPy", self.versions(), abilities=frozenset({"set_up", "any_step", "probe"}))

    def batches(self, workload, seed):
        return Batches(Dataset.open(folders.for_every_seed(workload, self.paths)), workload, seed, workload.batch_size)

    def prepare(self, request):
        batches = self.batches(request.workload, request.seed)
        classes = batches.dataset.facts.classes
        weights = {"weight": np.zeros((batches[0].inputs[0][0].size, classes), np.float32)}
        variants = {
            name: VariantInfo(v.mode, "NumPy has no AMP" if v.amp else None) for name, v in request.variants.items()
        }
        return ModelInfo(weights, batches.planned_steps(), batches.size, variants, DataInfo(classes=classes))

    def start(self, spec):
        runner = Linear(spec, self.breadcrumb, self.batches(spec.workload, spec.seed))
        return runner, Started(hash_weights(runner.get_weights()), seconds=0.0)


class NumPyBackEnd(BackEnd):
    framework, frames = "NumPy", Frames("numpy")

    def import_framework(self, zoo):
        return NumPy


BACK_END = NumPyBackEnd()
