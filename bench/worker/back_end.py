"""What a framework must provide to train in matchbench. tests/support/numpy_back_end.py is an example."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Callable, Iterator

from bench.protocol.evidence import Failure
from bench.protocol.node import Breadcrumb, NodePaths
from bench.protocol.spec import Device
from bench.worker import failures
from bench.worker.core.framework import Framework
from bench.worker.core.handlers import Handlers
from bench.worker.frames import Frames

MainLoop = Callable[[Iterator[Any]], None]
"""Code that keeps control for itself, as a training script does.

A handler that needs such code to run is a generator, and yields it. The code is called with an iterator, and calls
`next` on that whenever it pauses. The handler then goes on, and requests are answered, until a handler yields again.
"""


class BackEnd(ABC):
    """A back end's module holds one of these as `BACK_END`. Importing that module must not import the framework."""

    framework: str
    """The framework's name, for messages."""
    frames: Frames

    def environment(self, device: Device) -> dict[str, str]:
        """The variables to set before the framework is imported."""
        return {}

    def exact_arithmetic(self) -> dict[str, str]:
        """The variables that make results repeatable. They are set after a fork, maybe after the import."""
        return {}

    @abstractmethod
    def import_framework(self, zoo: bool) -> type[Framework]:
        """Import all that a run will need. It may be called again, and must leave the process safe to fork."""

    def handlers(self, paths: NodePaths, breadcrumb: Breadcrumb) -> dict[type, Callable[[Any], Any]]:
        """The function that answers each type of request, for one run's process."""
        framework = self.import_framework(zoo=False)(paths, breadcrumb)
        return Handlers(framework, lambda error: self.explain_error(error, breadcrumb)).by_request()

    def explain_error(self, error: BaseException, breadcrumb: Breadcrumb) -> Failure:
        """What to reply when a handler raises."""
        return failures.from_exception(error, breadcrumb, self.frames)

    def explain_death(self, failure: Failure, log: str) -> Failure:
        """Add what the log of a run that crashed or hung shows. The framework may not have been imported."""
        return failures.located_by_stack(failure, self.frames)
