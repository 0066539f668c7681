"""A slot whose runs are scripted and whose clock is fake, for testing scheduling and statistics."""

import numpy as np

from bench.match.channel import HostFacts, Remains
from bench.protocol import requests
from bench.protocol.evidence import Failure, Finished, Incident, Progress, Started, Tensors
from bench.protocol.spec import Device, Survey
from bench.store.records import Slot


class ScriptedHost:
    """`cost(mode, step, clock)` is a step's seconds. `room` is how many runs fit at once.

    `gradient(mode)` is what the audit is told: a number, or a Failure.
    """

    def __init__(self, cost=lambda mode, step, clock: 0.01, room=99, bad_from=None, gradient=lambda mode: 1.0):
        self.facts = HostFacts(Device(), Slot(name="scripted"), "127.0.0.1", {})
        self.cost, self.room, self.bad_from = cost, room, bad_from or {}
        self.gradient, self.clock = gradient, 0.0
        self.resident = set()
        self.launched, self.trained = [], []

    def spawn(self, env, zoo):
        return ScriptedRun(self)


class ScriptedRun:
    def __init__(self, host):
        self.host, self.step = host, 0

    def send(self, request, limits):
        self.reply = self.answer(request)

    def answer(self, request):
        host = self.host
        if isinstance(request, requests.Prepare):
            return Survey({"w": np.zeros(1)}, request.workload.steps, 32)
        if isinstance(request, requests.Start):
            if len(host.resident) >= host.room:
                return Failure("out_of_memory", "no room")
            self.mode = request.spec.variant.mode
            host.resident.add(self)
            host.launched.append(self.mode)
            return Started("same", 0.1)
        if isinstance(request, requests.Finish):
            return Finished()
        if isinstance(request, requests.GetWeights):
            return {"w": np.zeros(1)}
        if isinstance(request, requests.Probe):
            found = host.gradient(self.mode)
            return found if isinstance(found, Failure) else Tensors(gradients={"w": np.array([found])})
        if isinstance(request, requests.Evaluate | requests.Locate):
            return Failure("error", "there is no referee")
        return self.train(request)

    def train(self, request):
        host = self.host
        steps = range(self.step, self.step + request.steps)
        host.trained.append((self.mode, self.step, request.steps))
        self.step += request.steps
        costs = [host.cost(self.mode, step, host.clock) for step in steps]
        host.clock += sum(costs)
        seconds = sum(costs[request.lead_in :])
        bad = host.bad_from.get(self.mode, float("inf"))
        incident = Incident(max(bad, steps[0]), True, loss=True) if bad < self.step else None
        losses = [float("nan") if step >= bad else 1.0 for step in steps]
        lead_in = sum(costs[: request.lead_in])
        return Progress(losses, list(map(str, steps)), seconds, lead_in, incident=incident, finite=not incident)

    def poll(self, seconds):
        return (self.reply,)

    def pause(self):
        pass

    def remains(self):
        return Remains()

    def close(self):
        self.host.resident.discard(self)
        return Remains()
