"""GluonCV's detectors and segmenters, with the targets and losses that its training scripts give them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any
from unittest.mock import patch

import mxnet as mx
from mxnet import autograd, gluon

from bench.protocol.arrays import Arrays
from bench.protocol.workload import ModelSpec
from bench.worker.mxnet.models.zoo import gluoncv, submodule


class Task(ABC):
    net: Any
    loss: Any

    def layout(self, images: Any) -> Arrays:
        """Anchors and the like, which one forward pass reveals and which `encode` needs."""
        return {}

    @abstractmethod
    def encode(self, images: Any, labels: Any, layout: Arrays) -> tuple[list[Any], list[Any]]:
        """The network's inputs and the loss's labels. This is data loading, so it is not timed."""


def create(model: ModelSpec, classes: int, size: int, is_served: bool) -> Task:
    options = {"pretrained_base": False, **model.options}
    if model.task == "segmentation":
        return _Segmentation(model.name, classes, size, {"aux": not is_served, **options})
    task = (_Ssd if model.task == "ssd" else _Yolo)(model.name, [f"class{i}" for i in range(classes)], options)
    if not is_served:
        # Suppression sorts near-equal scores, so rounding alone would make two runs of a training look unlike.
        task.net.apply(lambda block: block.set_nms(nms_thresh=-1) if hasattr(block, "set_nms") else None)
    return task


class _Ssd(Task):
    def __init__(self, name: str, classes: list[str], options: dict[str, Any]) -> None:
        zoo = gluoncv().model_zoo
        build = submodule("ssd.presets").get_ssd
        # The presets fix their data set's classes.
        with patch.object(
            submodule("ssd.presets"), "get_ssd", lambda *args, **kw: build(*args, **{**kw, "classes": classes})
        ):
            self.net = zoo.get_model(name, **options)
        self._targets = submodule("ssd.target").SSDTargetGenerator(negative_mining_ratio=-1)
        self._multibox = gluoncv().loss.SSDMultiBoxLoss()

    def layout(self, images: Any) -> Arrays:
        with autograd.train_mode():
            return {"anchors": self.net(images)[2].asnumpy()}

    def encode(self, images: Any, labels: Any, layout: Arrays) -> tuple[list[Any], list[Any]]:
        with mx.cpu():
            anchors, boxes = mx.nd.array(layout["anchors"]), labels.as_in_context(mx.cpu())
            each = [self._targets(anchors, None, row[None, :, :4], row[None, :, 4:])[:2] for row in boxes]
        return [images], [mx.nd.concat(*kind, dim=0).as_in_context(images.context) for kind in zip(*each)]

    def loss(self, outputs: Any, labels: Any) -> Any:
        # GluonCV's is already divided by the batch's positives, and its scripts step by 1, not by the batch size.
        rows = len(labels[0])
        total = self._multibox(outputs[0].astype("float32"), outputs[1].astype("float32"), *labels)[0][0]
        return total.broadcast_to((rows,)) * rows


class _YoloWithTargets(gluon.HybridBlock):  # type: ignore[misc]
    """YOLOv3 takes its targets as inputs and returns its losses, but refuses them when it predicts."""

    def __init__(self, net: Any) -> None:
        super().__init__(prefix=net.prefix)
        self.net = net

    def hybrid_forward(self, F: Any, images: Any, *targets: Any) -> Any:
        return self.net(images, *targets) if autograd.is_training() else self.net(images)

    def _collect_params_with_prefix(self, prefix: str = "") -> Any:
        return self.net._collect_params_with_prefix(prefix)  # So that the detector's own .params files fit.


class _Yolo(Task):
    def __init__(self, name: str, classes: list[str], options: dict[str, Any]) -> None:
        zoo = gluoncv().model_zoo
        build = submodule("yolo.yolo3").get_yolov3
        with patch.object(
            submodule("yolo.yolo3"), "get_yolov3", lambda *args, **kw: build(*args[:5], classes, *args[6:], **kw)
        ):
            self.net = _YoloWithTargets(zoo.get_model(name, **options))
        self._targets = submodule("yolo.yolo_target").YOLOV3PrefetchTargetGenerator(len(classes))

    def layout(self, images: Any) -> Arrays:
        with autograd.train_mode():
            _, anchors, offsets, maps, *_ = self.net.net(images)
        kinds = {"map": maps, "anchors": anchors, "offsets": offsets}
        return {f"{kind} {i}": array.asnumpy() for kind, arrays in kinds.items() for i, array in enumerate(arrays)}

    def encode(self, images: Any, labels: Any, layout: Arrays) -> tuple[list[Any], list[Any]]:
        with mx.cpu():
            scales = [
                [mx.nd.array(v) for k, v in layout.items() if k.startswith(kind)]
                for kind in ("map", "anchors", "offsets")
            ]
            boxes = labels.as_in_context(mx.cpu())
            targets = self._targets(images, *scales, boxes[:, :, :4], boxes[:, :, 4:])
        inputs = [x.as_in_context(images.context).astype(images.dtype) for x in (boxes[:, :, :4], *targets)]
        return [images, *inputs], [labels]

    def loss(self, outputs: Any, labels: Any) -> Any:
        return mx.nd.add_n(*outputs)


class _Segmentation(Task):
    def __init__(self, name: str, classes: int, size: int, options: dict[str, Any]) -> None:
        backbone = name.split("_")[1]
        self.net = gluoncv().model_zoo.FCN(classes, backbone, **{"crop_size": size, **options})
        self._mixed = gluoncv().loss.MixSoftmaxCrossEntropyLoss(aux=self.net.aux)

    def encode(self, images: Any, labels: Any, layout: Arrays) -> tuple[list[Any], list[Any]]:
        return [images], [labels]

    def loss(self, outputs: Any, labels: Any) -> Any:
        return self._mixed(*outputs, labels)
