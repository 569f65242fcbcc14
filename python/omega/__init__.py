"""Write schedulers for an Omega cell.

A scheduler is a function that takes a `Plan`, which is a copy of the cell, and adds placements to it::

    def emptiest(plan: omega.Plan) -> None:
        for pod in plan.ready():
            best = max(plan.feasible(pod), key=lambda node: node.free.memory, default=None)
            if best is not None:
                plan.place(pod, best)

    omega.run_scheduler("emptiest", emptiest)

`omega.testing` runs it in memory, `omega.sim` on a virtual clock, and `omega.policy` has the built-in policies to build
on. `docs/python.md` in the repository is the guide.
"""

from omega import policy, sim, testing
from omega._journal import journal
from omega._native import (
    Counter,
    Error,
    Gang,
    Gauge,
    Job,
    Node,
    Outcome,
    Plan,
    Pod,
    Refused,
    Resources,
    Scope,
    StaleError,
)
from omega._schedulers import Scheduler
from omega._serve import run_scheduler

__all__ = [
    "Counter",
    "Error",
    "Gang",
    "Gauge",
    "Job",
    "Node",
    "Outcome",
    "Plan",
    "Pod",
    "Refused",
    "Resources",
    "Scheduler",
    "Scope",
    "StaleError",
    "journal",
    "policy",
    "run_scheduler",
    "sim",
    "testing",
]
