"""The built-in policies and their parts.

`batch`, `service` and `weighted` decide a whole round, with a score of your own::

    def green(plan: omega.Plan) -> None:
        omega.policy.service(plan, lambda pod, node: node.labels.get("power") == "wind")

`admit` handles gangs, preemption and holds, and leaves only the choice of nodes to you.
"""

from omega._native import admit, batch, load, preference, service, slack, weighted

__all__ = ["admit", "batch", "load", "preference", "service", "slack", "weighted"]
