"""Python programs beside the built-in schedulers, in a real cell on this machine's loopback."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import omega
import pytest

ROOT = Path(__file__).parents[2]
OMEGA = Path(os.environ.get("OMEGA_BIN", ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/omega"))
EMPTIEST = ROOT / "examples/emptiest"
MOODY = """
import omega

rounds = omega.Counter("moody_rounds_total", "The rounds.")

def moody(plan, excuse: str = "none"):
    rounds.add()
    for pod in plan.ready():
        if pod.name == "hangs":
            print("hanging", flush=True)
            while True:
                pass
        elif pod.name == "waits":
            plan.leave_waiting(pod, excuse)
        else:
            plan.place(pod, plan.node("small"))
            if not hasattr(moody, "has_failed"):
                moody.has_failed = True
                raise KeyError("once")

omega.run_scheduler("moody", moody)
"""


@contextlib.contextmanager
def running(*command):
    """Start a program, and return it once it has printed that it is ready."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("ready") for line in process.stdout), process.stderr.read()
            yield process
        finally:
            process.kill()


def stop(process, number):
    process.send_signal(number)
    assert process.wait(timeout=30) == 0
    return process.stdout.read(), process.stderr.read()


def command(line, text=None):
    return subprocess.run([OMEGA, *line.split()], input=text, text=True, stdout=subprocess.PIPE, check=True).stdout


def eventually(line, words):
    deadline = time.monotonic() + 30
    while words not in (said := command(line)):
        assert time.monotonic() < deadline, said


def add_pod(name, scheduler):
    spec = f"{{schedulerName: {scheduler}, containers: [{{name: c, image: x}}]}}"
    command("apply -f -", f"{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {spec}}}")


@pytest.fixture(autouse=True)
def cell(tmp_path, monkeypatch):
    if not OMEGA.exists():
        (pytest.fail if os.environ.get("OMEGA_NO_SKIP") else pytest.skip)(f"{OMEGA} is missing; run `cargo build`")
    monkeypatch.delenv("OMEGA_CONFIG", raising=False)
    with running(OMEGA, "up", "--data", tmp_path, "--listen", "127.0.0.1:0", "--without", "agent,console"):
        monkeypatch.setenv("OMEGA_CONFIG", str(tmp_path / "admin.conf"))
        command(f"apply -f {EMPTIEST}/try.yaml")
        yield


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_it_runs_beside_batch_and_the_journal_shows_that(number):
    coming = omega.journal(author="emptiest", pod="pod/cache", follow=True)
    with running(sys.executable, EMPTIEST / "emptiest.py") as scheduler:
        add_pod("other", "batch")
        entry = next(coming)
        eventually("get pod other", "Running")
        assert "large" in command("get pod cache -o wide")
        stop(scheduler, number)
    assert entry["verdict"] == "committed" and "large" in str(entry["groups"])
    assert list(omega.journal(first=entry["revision"], last=entry["revision"])) == [entry]
    assert list(omega.journal(rule="capacity")) == []


def test_a_shadow_prints_where_it_differs():
    with running(sys.executable, "-c", MOODY.replace("not hasattr", "hasattr"), "--shadow", "service") as shadow:
        add_pod("waits", "service")
        assert "the shadow would leave it waiting" in shadow.stdout.readline()
        assert "0 the same, 1 different" in stop(shadow, signal.SIGINT)[0]


def test_flags_metrics_reasons_and_an_exception():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with running(sys.executable, "-c", MOODY, "--excuse", "power is dear", "--metrics", address) as scheduler:
        add_pod("a", "moody")
        eventually("get pod a", "Running")
        add_pod("waits", "moody")
        eventually("why pod/waits", "power is dear")
        metrics = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}/metrics").read()
        assert b"moody_rounds_total" in metrics
        eventually("get schedulers -o yaml", "KeyError: 'once'")
        assert "in moody\nKeyError: 'once'" in stop(scheduler, signal.SIGINT)[1]


def test_ctrl_c_ends_a_round_that_hangs_and_hands_over():
    with running(sys.executable, "-c", MOODY) as scheduler:
        add_pod("hangs", "moody")
        assert scheduler.stdout.readline() == "hanging\n"
        stop(scheduler, signal.SIGINT)
    assert "moody" not in command("get leases -A")


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [(["--help"], 0, "--excuse"), (["--fly"], 2, "--fly"), (["--config", "absent.conf"], 1, "absent.conf")],
)
def test_the_command_line_explains_itself(flags, code, words):
    ended = subprocess.run([sys.executable, "-c", MOODY, *flags], capture_output=True, text=True, check=False)
    assert (ended.returncode, words in ended.stdout + ended.stderr) == (code, True)
    assert "Traceback" not in ended.stderr


def test_the_benchmark_runs_a_program_of_ours():
    report = command(f"bench fill --backlog --nodes 20 --pods 500 -o json -- {sys.executable} {EMPTIEST}/emptiest.py")
    assert '"valid":true' in report.replace(" ", "") and '"placed":500' in report.replace(" ", "")
