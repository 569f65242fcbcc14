"""Runs a scheduler in a live cell."""

import contextlib
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence

from omega._native import Error, Program
from omega._schedulers import Factory, Scheduler

# The runtime gives up after two seconds if the store is unreachable.
_HAND_OVER_SECONDS = 3.0


@contextlib.contextmanager
def _until_stopped() -> Iterator[None]:
    """End the block without an error on SIGINT, and on SIGTERM unless the program handles that itself."""
    handlers = {}
    if threading.current_thread() is threading.main_thread():
        # A shell starts a program in the background with SIGINT ignored.
        for number, unhandled in ((signal.SIGTERM, signal.SIG_DFL), (signal.SIGINT, signal.SIG_IGN)):
            if signal.getsignal(number) == unhandled:
                handlers[number] = signal.signal(number, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def run_scheduler(
    name: str,
    scheduler: Scheduler,
    *,
    round_time: float = 0,
    usage_period: float | None = None,
    arguments: Sequence[str] | None = None,
) -> None:
    """Run `scheduler` for the pods whose `schedulerName` is `name`, until Ctrl-C or SIGTERM.

    It reads the command line, or else `arguments`, finds the cell, and prints a line that starts with `ready`. `--help`
    lists the flags, among them `--shadow` and the scheduler's own settings. An exception drops its round's decisions and
    is printed, and the scheduler is called again after a pause. If the cell cannot be served, the program exits with 1.

    `round_time` is how many seconds a round may take before the time counts towards being stuck. `usage_period` is how
    many seconds old the samples for `Plan.usage` may get.
    """
    factory = Factory(scheduler)
    program = Program(sys.argv if arguments is None else [name, *arguments], factory.flags())
    decide, last_report = factory.make(program.settings), ""
    try:
        worker = program.start(name, round_time, usage_period)
        try:
            with _until_stopped():
                for turn in worker:
                    try:
                        with turn as plan:
                            decide(plan)
                    except Exception:  # noqa: BLE001
                        report = traceback.format_exc()
                        shown = " the same as before\n" if report == last_report else f"\n{report}"
                        sys.stderr.write(f"{name} has raised an exception, so its round is dropped:{shown}")
                        last_report = report
        finally:
            worker.stop(_HAND_OVER_SECONDS)
    except Error as error:
        raise SystemExit(f"error: {error}") from error
