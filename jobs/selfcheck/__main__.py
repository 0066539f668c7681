"""Measures how precise matchbench is on this machine, and what it costs. Exits with 1 if a target is missed.

All the checks take about three hours on two cores. Leave the machine idle meanwhile.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from bench.cluster import hardware
from bench.report import terminal
from jobs.selfcheck import disturbance, latency, precision, profiles, promises, scale, stopping, wall_time

CHECKS = {
    "start-up": wall_time.start_up,
    "first-step": wall_time.first_step,
    "promise": promises.against_bare_runs,
    "tune": promises.tuning_against_every_setting,
    "precision": precision.against_itself,
    "precision-alone": precision.alone_against_itself,
    "hog": precision.beside_a_hog,
    "slowdown": precision.planted_slowdown,
    "gate": precision.slower_gate,
    "periodic": precision.periodic_costs,
    "simulation": precision.simulated_coverage,
    "stopping": stopping.simulated_coverage,
    "to-1-percent": stopping.against_fixed_seeds,
    "profile": profiles.planted_costs,
    "overhead": disturbance.against_a_bare_loop,
    "script": precision.script_against_itself,
    "script-overhead": disturbance.script_against_its_bare_self,
    "latency": latency.against_a_bare_loop,
    "stall": latency.planted_stall,
    "amp": disturbance.emulated_amp,
    "wall-time": wall_time.against_plain_scripts,
    "audit": wall_time.audit,
    "health": wall_time.health,
    "check": wall_time.check_against_run,
    "slots": wall_time.two_slots,
    "memory": scale.memory,
    "busy": scale.busy_slots,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="make selfcheck ARGS=", description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"any of {', '.join(CHECKS)}; by default all")
    names = parser.parse_args().checks or list(CHECKS)
    if unknown := [name for name in names if name not in CHECKS]:
        parser.error(f"there is no check {unknown[0]!r}; choose from {', '.join(CHECKS)}")
    figures = []
    for name in names:
        started = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="selfcheck-") as scratch:
            for figure in CHECKS[name](Path(scratch)):
                figures.append(figure)
                print(f"{name}: {figure.name}: {figure.shown} ({time.monotonic() - started:.0f} s)", file=sys.stderr)
    out = terminal.console()
    out.print(terminal.text(f"\n{hardware.processor_name()}, {hardware.usable_cores()} cores", "bold"))
    rows = [(f.name, f.shown, f.target, {True: "met", False: "MISSED", None: ""}[f.met]) for f in figures]
    out.print(terminal.table(["figure", "measured", "target", ""], rows, left=["target", ""]))
    return int(any(figure.met is False for figure in figures))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
