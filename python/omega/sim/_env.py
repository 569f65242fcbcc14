"""Steps through a simulation, one round at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from omega import _native
from omega._native import Error, Node, Plan
from omega.sim._run import Report, Request, Scenario


class Env:
    """A scenario in which you decide the rounds of one scheduler, with `reset` and `step` as in Gymnasium.

    That scheduler has the `policy` given here. An observation is the round's `Plan`, and `None` once the run has ended::

        env = Env("scenario.yaml", policy="agent")
        plan, info = env.reset(seed=1)
        while plan is not None:
            plan, reward, terminated, truncated, info = env.step(choose(plan))

    `set` replaces fields of the scenario, and `variant` picks one of its variants.
    """

    def __init__(
        self,
        scenario: Scenario,
        policy: str = "agent",
        *,
        set: Mapping[str, Any] | None = None,
        variant: str | None = None,
    ) -> None:
        self._scenario, self._policy, self._fields = scenario, policy, set or {}
        self._variants = [] if variant is None else [variant]
        self._seed = 0
        self._worker: _native.Worker | None = None
        self._open: tuple[_native.Turn, Plan] | None = None
        self._start = 0.0

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Plan, dict[str, Any]]:
        """Start a run, and return its first plan with a waiting pod.

        Without a `seed` it takes the one after the last, from 1 on. `options` replaces fields for this run, as `set` does.
        """
        self.close()
        self._seed = self._seed + 1 if seed is None else seed
        fields = {**self._fields, **(options or {})}
        request = Request(self._scenario, fields, self._variants, self._seed, is_one_run=True)
        self._worker = _native.simulate(request, {self._policy: []})
        plan = self._next_plan()
        if plan is not None:
            self._start = plan.now
        while plan is not None and not plan.waiting():
            plan = self._next_plan()
        if plan is None:
            raise Error(f"no pod ever waits for the policy {self._policy}; give a scheduler `policy: {self._policy}`")
        return plan, {"seconds": plan.now - self._start}

    def step(
        self, action: Sequence[Node | int] | NDArray[np.integer[Any]] | None = None
    ) -> tuple[Plan | None, float, bool, bool, dict[str, Any]]:
        """Commit the round, and run until the next. Returns its plan, the reward, `terminated`, `truncated` and `info`.

        `action` has a node's index, or -1, for each pod of `plan.ready()`. Without one, the decisions are those that you
        have made on the plan. The reward is minus the seconds that the scheduler's pods waited during the step.

        `info` has the `seconds` since the start, and the placements of the action that were `refused`. The last one has
        the `report`. The run is `truncated` if any of its jobs has not finished by then, and otherwise `terminated`.
        """
        if self._open is None or self._worker is None:
            raise Error("no run is under way; call `reset`")
        plan = self._open[1]
        info: dict[str, Any] = {"refused": {} if action is None else plan.place_all(plan.ready(), action)}
        then = plan.now
        left, _ = plan._waits_since(then)
        following = self._next_plan()
        if following is not None:
            _, waited = following._waits_since(then)
            return following, -waited, False, False, info | {"seconds": following.now - self._start}
        report = Report(self._worker.result)
        run = report.cases[0]["runs"][0]
        waited = left * max(0.0, self._start + run["seconds"] - then)
        is_complete = bool(run["cell"]["jobs_finished"] == run["cell"]["jobs"])
        return None, -waited, is_complete, not is_complete, info | {"seconds": run["seconds"], "report": report}

    def _next_plan(self) -> Plan | None:
        last, self._open = self._open, None
        if last is not None:
            last[0].__exit__(None, None, None)
        turn = None if self._worker is None else next(self._worker, None)
        if turn is None:
            return None
        self._open = turn, turn.__enter__()
        return self._open[1]

    def close(self) -> None:
        """End the run that is under way, if there is one."""
        if self._worker is not None:
            self._worker.stop()
        self._worker = self._open = None
