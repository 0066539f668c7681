"""The script back end: runs an unmodified MXNet training script, and steers it through hooks.

The script keeps the main thread. It pauses inside a hook at the start of each step, and requests are answered from
there. A handler that needs the script to run on is a generator, and yields. A script cannot be wound back, so a step is
recorded (`tape`) and taken again (`playback`). The core's instruments then work on it as on a model.
This module is used before MXNet is imported, and so must not import it.
"""

from __future__ import annotations

from bench.protocol.evidence import Failure
from bench.protocol.node import Breadcrumb
from bench.protocol.spec import Device
from bench.worker.core.framework import Framework
from bench.worker.core.scripts import last_lines, trackers
from bench.worker.mxnet import MXNetBackEnd


class ScriptBackEnd(MXNetBackEnd):
    def environment(self, device: Device) -> dict[str, str]:
        # A plot must not open a window and wait.
        return {**super().environment(device), "MPLBACKEND": "Agg", **trackers.SWITCHED_OFF}

    def import_framework(self, zoo: bool) -> type[Framework]:
        super().import_framework(zoo=False)
        from bench.worker.mxnet.scripts.framework import MXNetScripts

        return MXNetScripts

    def explain_error(self, error: BaseException, breadcrumb: Breadcrumb) -> Failure:
        from bench.worker.mxnet.scripts import endings

        return endings.describe(error, breadcrumb)

    def explain_death(self, failure: Failure, log: str) -> Failure:
        return last_lines.added(super().explain_death(failure, log), log)


BACK_END = ScriptBackEnd()
