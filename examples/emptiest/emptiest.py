"""Places each pod on the node with the most free memory."""

import omega


def emptiest(plan: omega.Plan) -> None:
    for pod in plan.ready():
        best = max(plan.feasible(pod), key=lambda node: node.free.memory, default=None)
        if best is not None:
            plan.place(pod, best)


if __name__ == "__main__":
    omega.run_scheduler("emptiest", emptiest)
