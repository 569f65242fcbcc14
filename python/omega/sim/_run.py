"""Runs whole simulations."""

import functools
import json
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, NoReturn, TypeAlias

from omega import _native
from omega._schedulers import Decide, Factory, Flag, Scheduler

Scenario: TypeAlias = str | PathLike[str] | Mapping[str, Any]
"""The path of a scenario's file, or its content as a dictionary."""


@dataclass(frozen=True)
class Request:
    """A simulation as the native part reads it. Without a `seed`, it runs those of the scenario."""

    scenario: Scenario
    fields: Mapping[str, Any]
    variants: Sequence[str]
    seed: int | None = None
    threads: int = 0
    placements: bool = False
    is_one_run: bool = False

    @property
    def path(self) -> str | PathLike[str]:
        return "scenario" if isinstance(self.scenario, Mapping) else self.scenario

    @property
    def text(self) -> str | None:
        return _to_json(dict(self.scenario)) if isinstance(self.scenario, Mapping) else None

    @property
    def changes(self) -> list[str]:
        return [f"{field}={_to_json(value)}" for field, value in self.fields.items()]


def _to_json(value: object) -> str:
    """Return JSON, which is also YAML. Paths become text, and NumPy's values plain numbers and lists."""
    return json.dumps(value, ensure_ascii=False, default=lambda it: it.tolist() if hasattr(it, "tolist") else str(it))


class Report:
    """What a simulation found. It prints as the table of `omega sim run`."""

    def __init__(self, native: _native.Report) -> None:
        self._native = native
        for warning in native.warnings:
            warnings.warn(warning, stacklevel=3)

    @functools.cached_property
    def cases(self) -> list[dict[str, Any]]:
        """Each variant at each value of the sweep, as in the JSON of `omega sim run`. `cell` has its mean figures."""
        return list(self._native.to_dict()["cases"])

    @functools.cached_property
    def jobs(self) -> dict[str, Any]:
        """Columns for `pandas.DataFrame`, with a row for each job of each run. A time that never came is NaN."""
        return self._native.jobs()

    @functools.cached_property
    def figures(self) -> dict[str, Any]:
        """Columns for `pandas.DataFrame`, with a row for each scheduler of each run, and one for its `(cell)`."""
        return self._native.figures()

    def to_html(self) -> str:
        """Return a page with the plots and the table."""
        return self._native.to_html()

    def __repr__(self) -> str:
        return str(self._native)


class Policies:
    """The policies that a simulation has besides the built-in ones."""

    def __init__(self, policies: Mapping[str, Scheduler] | None) -> None:
        if policies is not None and not isinstance(policies, Mapping):
            raise TypeError('give each policy under the name that the scenario uses, as in `{"mine": scheduler}`')
        self._factories = {name: Factory(scheduler) for name, scheduler in (policies or {}).items()}

    def flags(self) -> dict[str, list[Flag]]:
        return {name: factory.flags() for name, factory in self._factories.items()}

    def _make(self, policy: str, settings: Mapping[str, Any]) -> Decide:
        return self._factories[policy].make(settings)

    def decide(self, turn: _native.Turn) -> None:
        with turn as plan:
            turn.scheduler(self._make)(plan)

    def serve(self, worker: _native.Worker) -> Any:
        """Decide all the worker's rounds, and return its result."""
        try:
            for turn in worker:
                self.decide(turn)
        finally:
            worker.stop()
        return worker.result


def run(
    scenario: Scenario,
    policies: Mapping[str, Scheduler] | None = None,
    *,
    set: Mapping[str, Any] | None = None,
    only: str | Sequence[str] = (),
    seed: int | None = None,
    threads: int = 0,
    placements: bool = False,
) -> Report:
    """Run a scenario, in which `policies` can be named beside the built-in ones.

    Each run gets its own instance of a class. `set` replaces fields, as in `{"schedulers[0].policy": "best-fit"}`, and
    `only` picks variants. `seed` runs that seed in place of the scenario's. `threads` is how many runs go at once, by
    default one for each core. With `placements`, each run in `Report.cases` lists them.

    An exception in a policy ends the simulation and reaches the caller. A bad scenario raises `omega.Error`.
    """
    own = Policies(policies)
    request = Request(scenario, set or {}, [only] if isinstance(only, str) else only, seed, threads, placements)
    return Report(own.serve(_native.simulate(request, own.flags())))


def main(policies: Mapping[str, Scheduler], arguments: Sequence[str] | None = None) -> NoReturn:
    """Read the program's arguments as those of `omega sim`, run them with `policies`, and exit."""
    own = Policies(policies)
    words = sys.argv if arguments is None else ["sim", *arguments]
    raise SystemExit(own.serve(_native.simulator_main(words, own.flags())))
