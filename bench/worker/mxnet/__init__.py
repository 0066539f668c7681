"""The MXNet back end: the only code that imports MXNet, GluonCV and Horovod.

This module, and those that it imports at its top, are used before MXNet is imported. They must not import it.
"""

from __future__ import annotations

from bench.protocol.evidence import Failure
from bench.protocol.node import Breadcrumb
from bench.protocol.spec import Device
from bench.worker.back_end import BackEnd
from bench.worker.core.framework import Framework
from bench.worker.mxnet import error_texts, importing, old_numpy, switches


class MXNetBackEnd(BackEnd):
    framework = "MXNet"
    frames = error_texts.FRAMES

    def environment(self, device: Device) -> dict[str, str]:
        return switches.for_every_run(device)

    def exact_arithmetic(self) -> dict[str, str]:
        return switches.EXACT_ARITHMETIC

    def import_framework(self, zoo: bool) -> type[Framework]:
        old_numpy.restore_names()
        with importing.quickly():
            from bench.worker.mxnet.framework import MXNet
        from bench.worker.mxnet.models.zoo import gluoncv

        if zoo:
            gluoncv()
        return MXNet

    def explain_error(self, error: BaseException, breadcrumb: Breadcrumb) -> Failure:
        from bench.worker.mxnet import failures

        return failures.describe(error, breadcrumb)

    def explain_death(self, failure: Failure, log: str) -> Failure:
        return error_texts.read_log(super().explain_death(failure, log), log)


BACK_END = MXNetBackEnd()
