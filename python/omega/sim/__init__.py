"""Runs schedulers on a virtual clock, with the real rules and runtime. The same seed gives the same result.

`run` gives a scenario's figures and jobs, `main` is the whole command line of `omega sim` with your policies in it, and
`Env` steps through a scenario round by round. `docs/simulator.md` in the repository describes scenarios.
"""

from omega.sim._env import Env
from omega.sim._run import Report, Scenario, main, run

__all__ = ["Env", "Report", "Scenario", "main", "run"]
