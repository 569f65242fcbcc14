"""A cell in memory, for testing a scheduler with no server and no real time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from omega import _native
from omega._schedulers import Factory, Scheduler

__all__ = ["TestCell", "assert_ready"]

_LINES_SHOWN = 25
_ADVICE = {
    "starvation": "If it leaves pods waiting on purpose, pass `allow_waiting=True`.",
    "livelock": "Choose among the nodes of `plan.feasible`, and evict only for a gain that lasts.",
    "non-determinism": "Keep no state outside the scheduler, and use `plan.now` and `plan.random`.",
    "panic": "A live cell would drop that round's decisions, and try again.",
}


class TestCell(_native.TestCell):
    """A cell with the same rules and runtime as a live one. Methods that change it return it, so calls can be chained.

    Bad input raises `ValueError`, and an exception in a scheduler reaches the test as it is::

        cell = TestCell().add_scheduler("emptiest", emptiest)
        cell.add_node("small memory=8Gi").add_node("large memory=32Gi").add_pod("a memory=2Gi").settle()
        assert cell.node_of("a") == "large"
    """

    # This keeps pytest from taking the class for a test.
    __test__ = False

    def add_scheduler(
        self,
        name: str,
        scheduler: Scheduler,
        settings: Mapping[str, Any] | None = None,
        *,
        share: bool = False,
        usage_period: float | None = None,
    ) -> TestCell:
        """Add an instance of a scheduler. A second of the same name stands by, unless both have `share`."""
        self._add_instance(name, Factory(scheduler).make(settings or {}), share, usage_period)
        return self

    def add_shadow(self, target: str, scheduler: Scheduler, settings: Mapping[str, Any] | None = None) -> TestCell:
        """Add a scheduler that plans for the pods of `target` and writes nothing. `comparisons` has its choices."""
        self._add_shadow(target, Factory(scheduler).make(settings or {}))
        return self


def assert_ready(
    scheduler: Scheduler,
    settings: Mapping[str, Any] | None = None,
    *,
    seeds: Iterable[int] = range(20),
    allow_waiting: bool = False,
) -> None:
    """Run a scheduler against a rival in a random cell for each seed, twice.

    It raises `AssertionError` if a pod that fits starves, the cell never settles, the two runs differ, or the scheduler
    raises an exception.
    """
    __tracebackhide__ = True
    factory = Factory(scheduler)
    found, cause = _native.check_ready("mine", lambda: factory.make(settings or {}), list(seeds), allow_waiting)
    if cause is not None and not isinstance(cause, Exception):
        raise cause
    if found is not None:
        flaw, seed, summary, story = found
        events = "".join(f"  {line}\n" for line in story[-_LINES_SHOWN:])
        raise AssertionError(
            f"{flaw} with seed {seed}: {summary}\n\nThe last events and decisions:\n{events}\n"
            f"{_ADVICE[flaw]}\nTo play only this cell again, pass `seeds=[{seed}]`."
        ) from cause
