"""A run's process: answers requests until the match hangs up."""

import sys
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from bench.engine import devices, distributed, failures
from bench.engine.describe import describe, versions
from bench.engine.finish import finish
from bench.engine.instruments import inspect, locate, probe, referee, retrace
from bench.engine.loop import Loop
from bench.engine.memory import OwnMemory
from bench.engine.prepare import first_call, prepare
from bench.engine.run import Run
from bench.protocol import requests
from bench.protocol.node import Breadcrumb, NodePaths


class Server:
    loop: Loop
    memory: OwnMemory

    def __init__(self, paths: NodePaths, breadcrumb: Breadcrumb) -> None:
        self.paths, self.breadcrumb = paths, breadcrumb
        failures.keep_callback_errors()

    def serve(self, connection: Connection) -> None:
        while True:
            try:
                request = connection.recv()
            except EOFError:
                return
            try:
                reply = self.answer(request)
            except BaseException as error:  # The model's code may raise anything, SystemExit included.
                reply = failures.describe(error, self.breadcrumb)
            sys.stdout.flush()
            connection.send(reply)

    def answer(self, request: Any) -> Any:
        builds = isinstance(request, requests.Prepare | requests.FirstCall | requests.Start)
        self.breadcrumb.leave(None, "build" if builds else None)
        match request:
            case requests.Describe():
                return describe()
            case requests.Prepare():
                return prepare(request, self.paths)
            case requests.FirstCall():
                return first_call(request, self.paths)
            case requests.OpenRendezvous(address):
                return distributed.open_rendezvous(address)
            case requests.Start(spec, with_versions):
                self.memory = OwnMemory(partial(devices.used_mb, devices.context(spec.device)))
                with self.memory.working():
                    self.loop = Loop(Run(spec, self.paths, self.breadcrumb))
                return replace(self.loop.run.started, versions=versions() if with_versions else {})
            case requests.Train():
                with self.memory.working():
                    return self.loop.train(request)
            case requests.GetWeights():
                initial, weights = self.loop.run.spec.survey.weights, devices.to_host(self.loop.mode.weights())
                return {name: array.astype(initial[name].dtype) for name, array in weights.items()}
            case requests.Finish():
                return finish(self.loop, self.memory.peak_mb)
            case requests.Probe():
                return probe.probe(self.loop.run, request)
            case requests.Evaluate():
                return referee.evaluate(self.loop.run, request)
            case requests.Inspect():
                return inspect.inspect(self.loop.run, request)
            case requests.Locate():
                return locate.locate(self.loop.run, request)
            case requests.ListOperators():
                return locate.list_operators(self.loop.run, request)
            case requests.Retrace():
                return retrace.first_changed_call(self.loop.run, request)
            case requests.RunGraph():
                return retrace.operators_that_must_broadcast(self.loop.run)
        raise TypeError(f"unknown request {request!r}")
