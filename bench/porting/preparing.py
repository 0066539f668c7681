"""Prepares a suite's one workload, as a match would."""

from collections.abc import Iterator
from contextlib import contextmanager

from bench.cluster.here import Here
from bench.errors import Unfinished, UserError
from bench.match.preparing import Preparation
from bench.match.processes.launcher import Launcher
from bench.match.processes.ranks import Failed
from bench.protocol.evidence import Failure
from bench.suite.plan import Suite


def only_workload(suite: Suite) -> Suite:
    if len(suite.entries) > 1:
        raise UserError(suite.path, f"it has {len(suite.entries)} workloads", "Choose one with --workload.")
    entry = suite.entries[0]
    if entry.back_ends.get(""):
        raise UserError(
            entry.workload.model.name, "it is no MXNet model", "Give a Gluon model or a Symbol with --model."
        )
    suite.check_interpreters()
    return suite.as_a_check()


@contextmanager
def prepared(suite: Suite, moves_weights: bool = True) -> Iterator[tuple[Launcher, Preparation]]:
    """A failure of the user's code is raised as a UserError."""
    (plan,) = suite.matches()
    with Here(suite) as here:
        here.receive()
        launcher = Launcher(plan, [here.host])
        try:
            yield launcher, Preparation(launcher, moves_weights)
        except Failed as failed:
            failure = failed.failure
            if failure.status in ("timeout", "out_of_memory") or failure.killed_from_outside:
                raise Unfinished(failure.message) from None
            raise as_an_error(failure, plan.workload.name) from None
        finally:
            launcher.close()


def as_an_error(failure: Failure, name: str) -> UserError:
    """There is no result whose log could hold the traceback, so the error has it."""
    traceback = "" if failure.origin == "data" or failure.status == "unsupported" else f"\n{failure.detail}"
    return UserError(failure.source or name, failure.message.rstrip("."), traceback)
