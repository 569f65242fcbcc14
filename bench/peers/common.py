"""What all peers share: the cell's shape, server processes, metering and checks."""

from __future__ import annotations

import math
import os
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "omega-peers"
HOST = "127.0.0.1"

NODE_CPU_MILLI = 32_000
NODE_MEMORY_MIB = 128 * 1024
NODE_PODS = 110
POD_CPU_MILLI = 500
POD_MEMORY_MIB = 1024
PODS_THAT_FIT = min(NODE_CPU_MILLI // POD_CPU_MILLI, NODE_MEMORY_MIB // POD_MEMORY_MIB, NODE_PODS)
ZONES = 10
GROUP_SIZE = 100

Result = dict[str, Any]


class PeerError(Exception):
    """A peer did not start or refused a request."""


@dataclass(frozen=True)
class Options:
    """One run's settings; `run --help` describes them."""

    workload: str
    nodes: int
    pods: int
    backlog: bool
    limit: float
    rate: float
    gogc: int
    stock: bool
    schedulers: int
    job_type: str
    members: int
    clients: int
    seconds: float


@dataclass(frozen=True)
class Placement:
    """One placed pod, as read back from a peer's API."""

    group: str
    node: str
    cpu_milli: int
    memory_mib: int


def node_name(index: int) -> str:
    return f"node-{index:05}"


def zone_name(index: int) -> str:
    return f"zone-{index % ZONES}"


def groups(pods: int) -> list[tuple[str, int]]:
    """Split `pods` into named groups of at most GROUP_SIZE."""
    starts = range(0, pods, GROUP_SIZE)
    return [(f"group-{i:05}", min(GROUP_SIZE, pods - start)) for i, start in enumerate(starts)]


class Servers:
    """The server processes of one run and their data folder, all gone on exit."""

    def __init__(self, gogc: int) -> None:
        # The system's temporary folder may be in memory, where fsync costs nothing.
        self._temporary = tempfile.TemporaryDirectory(prefix="run-", dir=CACHE)
        self.folder = Path(self._temporary.name)
        self._environment = {"PATH": os.defpath, "HOME": str(self.folder), "GOGC": str(gogc)}
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in reversed(list(self._running)):
            self.kill(name)
        self._temporary.cleanup()

    def start(self, name: str, program: Path, *arguments: str) -> None:
        if not program.exists():
            raise PeerError(f"{program} is missing; install the peers with `run install`")
        with (self.folder / f"{name}.log").open("wb") as log:
            self._running[name] = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", str(program), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=self._environment,
            )

    def kill(self, name: str) -> None:
        process = self._running.pop(name)
        process.kill()
        process.wait()

    def check_alive(self) -> None:
        for name, process in self._running.items():
            if process.poll() is not None:
                log = (self.folder / f"{name}.log").read_text(errors="replace")
                raise PeerError(f"{name} exited with {process.returncode}:\n{log[-2000:]}")

    def wait_until(self, what: str, ready: Callable[[], object], seconds: float = 90) -> None:
        """Poll `ready` until it returns something true; refusals count as not yet."""
        deadline = time.monotonic() + seconds
        problem: object = "no error"
        while time.monotonic() < deadline:
            self.check_alive()
            try:
                if ready():
                    return
            except (OSError, PeerError) as error:
                problem = error
            time.sleep(0.1)
        raise PeerError(f"gave up waiting for {what}: {problem}")

    def cpu_seconds(self) -> dict[str, float]:
        used = {}
        for name, process in self._running.items():
            fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
            used[name] = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        return used

    def peak_rss_mib(self) -> dict[str, int]:
        peaks = {}
        for name, process in self._running.items():
            status = Path(f"/proc/{process.pid}/status").read_text()
            peaks[name] = int(status.partition("VmHWM:")[2].split()[0]) // 1024
        return peaks


def _machine_busy_seconds() -> float:
    """CPU time used by everything on the machine, time stolen by a hypervisor included."""
    ticks = [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
    return (sum(ticks) - ticks[3] - ticks[4]) / os.sysconf("SC_CLK_TCK")


class Meter:
    """Wall time and CPU use from construction to `stop`."""

    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self._server_cpu = servers.cpu_seconds()
        self._machine_cpu = _machine_busy_seconds()
        self._own_cpu = time.process_time()
        self.started = time.monotonic()

    def stop(self) -> Result:
        seconds = time.monotonic() - self.started
        own = time.process_time() - self._own_cpu
        machine = _machine_busy_seconds() - self._machine_cpu
        self._servers.check_alive()
        cpu = {
            name: round(used - self._server_cpu.get(name, 0), 2)
            for name, used in self._servers.cpu_seconds().items()
        }
        rss = self._servers.peak_rss_mib()
        return {
            "seconds": round(seconds, 3),
            "server_cpu_s": round(sum(cpu.values()), 2),
            "generator_cpu_s": round(own, 2),
            "other_cpu_s": round(max(0.0, machine - own - sum(cpu.values())), 2),
            "peak_rss_mib": sum(rss.values()),
            "cpu_s_by_process": cpu,
            "rss_mib_by_process": rss,
        }


def percentiles(seconds: Sequence[float]) -> Result:
    """Nearest-rank p50 and p99, in milliseconds."""
    ordered = sorted(seconds)
    return {
        f"p{rank}_ms": round(1000 * ordered[math.ceil(len(ordered) * rank / 100) - 1], 2)
        for rank in (50, 99)
    }


def paced(options: Options, place: Callable[[int], None]) -> Result:
    """Time `place` once per pod, one call at a time, at `options.rate` calls a second."""
    samples = []
    origin = time.monotonic()
    for index in range(options.pods):
        time.sleep(max(0.0, origin + index / options.rate - time.monotonic()))
        started = time.monotonic()
        if started - origin > options.limit:
            break
        place(index)
        samples.append(time.monotonic() - started)
    return percentiles(samples)


def throughput(placed: int, measured: Result) -> Result:
    return {"placed": placed, "per_second": round(placed / measured["seconds"], 1), **measured}


def audit(options: Options, placements: Iterable[Placement]) -> Result:
    """Check placements against node capacity and, for `spread`, the groups' rules."""
    zones = {node_name(i): zone_name(i) for i in range(options.nodes)}
    by_node: dict[str, list[Placement]] = defaultdict(list)
    by_group: dict[str, list[str]] = defaultdict(list)
    for placement in placements:
        by_node[placement.node].append(placement)
        by_group[placement.group].append(placement.node)
    if unknown := by_node.keys() - zones.keys():
        raise PeerError(f"pods are placed on unknown nodes, such as {min(unknown)}")

    overcommitted = sum(
        len(pods) > NODE_PODS
        or sum(pod.cpu_milli for pod in pods) > NODE_CPU_MILLI
        or sum(pod.memory_mib for pod in pods) > NODE_MEMORY_MIB
        for pods in by_node.values()
    )
    report: Result = {
        "placed_in_api": sum(map(len, by_node.values())),
        "nodes_used": len(by_node),
        "most_pods_on_a_node": max(map(len, by_node.values()), default=0),
        "overcommitted_nodes": overcommitted,
    }
    shared_hosts = 0
    if options.workload == "spread":
        skews = [0]
        for nodes in by_group.values():
            shared_hosts += len(nodes) - len(set(nodes))
            per_zone = Counter(zones[node] for node in nodes)
            counts = [per_zone[zone_name(i)] for i in range(ZONES)]
            skews.append(max(counts) - min(counts))
        report |= {"anti_affinity_violations": shared_hosts, "worst_zone_skew": max(skews)}
    return report | {"valid": overcommitted == 0 and shared_hosts == 0}
