"""`make bench-scale`: an idle sidecar; then an operator, simulated sidecars and a rule for all."""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from bench.stage import mebibytes
from harness import ClientPod, Cluster, Process, Release, binary, eventually, unique
from harness.control import HOST, ApiServer, Operator, condition, resource

SIZES = [(200, 50), (2000, 500)]
SIDECARS_IN_A_NAMESPACE = 20
CHANGES = 10
MAX_SECONDS = 0.3
MAX_MIB = 256
MAX_SIDECAR_MIB = 12
MAX_BINARY_MIB = 25
OURS = "/apis/topicveil.dev/v1alpha1"


def rule_set(kind: str, name: str) -> dict[str, Any]:
    """The three rules of the customers example."""
    record = {"record": f"com.mycompany.kafka.model.{name.title().replace('-', '')}"}
    pattern = {**record, "type": "pattern-match"}
    rules = [
        {**pattern, "field": "card", "regex": "^4[0-9]{12}(?:[0-9]{3})?$", "action": "encrypt"},
        {**pattern, "field": "firstName", "regex": "^M.*$"},
        {**record, "field": "lastName", "type": "proper-name-match"},
    ]
    return resource(kind, name, topics=[f"{name}.*"], rules=rules)


def populate(api: ApiServer, sidecars: int, rules: int, tokens: Path) -> str:
    """A tenth of the rules cover the cluster. Returns the name of one of those."""
    run = unique("scale")
    namespaces = [f"{run}-{n}" for n in range(sidecars // SIDECARS_IN_A_NAMESPACE)]
    for namespace in namespaces:
        metadata = {"name": namespace, "labels": {"run": run}}
        api.request("POST", "/api/v1/namespaces", {"metadata": metadata}).json()
        for n in range(SIDECARS_IN_A_NAMESPACE):
            (tokens / f"{namespace}-{n}").write_text(api.token(namespace, f"app-{n}"))
    for n in range(rules // 10):
        api.request(
            "POST", f"{OURS}/clusterpiirules", rule_set("ClusterPiiRule", f"{run}-{n}")
        ).json()
    for n in range(rules - rules // 10):
        path = f"{OURS}/namespaces/{namespaces[n % len(namespaces)]}/piirules"
        api.request("POST", path, rule_set("PiiRule", f"team-{n}")).json()
    return f"{run}-0"


def simulator(cluster: Cluster, operator: Operator, folder: Path, probe: str) -> Process:
    """The node cannot resolve Services, so the simulator gets a hosts file of its own."""
    service = cluster.get("service", "topicveil", "-n", Release.namespace)
    (folder / "hosts").write_text(f"{service['spec']['clusterIP']} {HOST}\n")
    (folder / "ca.crt").write_text(operator.authority())
    script = 'ulimit -n "$(ulimit -Hn)" && mount --bind "$0" /etc/hosts && exec "$@"'
    program = binary().parent / "examples/simulated_sidecars"
    arguments = [f"https://{HOST}", str(folder / "ca.crt"), str(folder / "tokens"), probe]
    command = ["unshare", "--mount", "sh", "-c", script, str(folder / "hosts"), str(program)]
    return Process([*command, *arguments], folder / "simulator.log")


def peak_mib(cluster: Cluster, operator: Operator) -> float:
    [pod] = operator.pods(1)
    [container] = pod["status"]["containerStatuses"]
    assert container["restartCount"] == 0, "the operator was restarted"
    tasks = cluster.run("ctr", "-n", "k8s.io", "tasks", "list").stdout.split()
    pid = tasks[tasks.index(container["containerID"].split("//")[1]) + 1]
    status = cluster.run("cat", f"/proc/{pid}/status").stdout.split()
    return int(status[status.index("VmHWM:") + 1]) / 1024


def measure(cluster: Cluster, sidecars: int, rules: int, folder: Path) -> bool:
    operator = Operator(cluster)
    (folder / "tokens").mkdir()
    probe = populate(ApiServer(), sidecars, rules, folder / "tokens")
    path = f"{OURS}/clusterpiirules/{probe}"
    process = simulator(cluster, operator, folder, probe)

    def arrivals(generation: int) -> list[float] | None:
        process.require_running()
        lines = process.log().splitlines()
        waves = [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]
        return next((it["arrivals"] for it in waves if it["generation"] == generation), None)

    def counted() -> bool:
        found = ApiServer().request("GET", path).json()
        held = found.get("status", {}).get("currentSidecars") == sidecars
        return held and condition(found, "Propagated") == ("True", "HeldByAll")

    writes, delays, tails = [], [], []
    process.start()
    try:
        eventually(counted, "every sidecar to connect", timeout=600)
        for generation in range(2, CHANGES + 2):
            time.sleep(5)
            api = ApiServer()
            api.request("GET", path)
            started = time.time()
            api.request("PATCH", path, {"spec": {"topics": [f"change-{generation}"]}}).json()
            writes.append(time.time() - started)
            times = eventually(lambda: arrivals(generation), interval=1)  # noqa: B023
            delays += [it - started for it in times]
            tails.append(statistics.quantiles(times, n=100)[98] - started)
            eventually(counted, "the status to count every sidecar")
        memory = peak_mib(cluster, operator)
    finally:
        process.kill()

    write, tail = statistics.median(writes), statistics.median(tails)
    print(
        f"| {sidecars} | {rules} | {write * 1e3:.0f} ms | {statistics.median(delays) * 1e3:.0f} ms "
        f"| {tail * 1e3:.0f} ms ({tail / write:.0f} writes) | {max(tails) * 1e3:.0f} ms "
        f"| {memory:.0f} MiB |",
        flush=True,
    )
    return tail < MAX_SECONDS and memory < MAX_MIB


def measure_sidecar(cluster: Cluster) -> bool:
    """A real one, which holds a policy and a key and has no client."""
    namespace = unique("idle")
    cluster.kubectl("create", "namespace", namespace)
    cluster.apply(rule_set("PiiRule", "customer"), namespace=namespace)
    cluster.wait(namespace, "Ready", "piirule/customer")
    pid = ClientPod(cluster, namespace).create().sidecar_pid()
    time.sleep(15)
    memory, private = (mebibytes(pid, it) for it in ("VmRSS", "RssAnon"))
    size = Path(f"/proc/{pid}/exe").stat().st_size / 2**20
    print(
        f"An idle sidecar: {memory:.1f} MiB, {private:.1f} its own. Its binary: {size:.1f} MiB.\n"
    )
    cluster.kubectl("delete", "namespace", namespace)
    return memory <= MAX_SIDECAR_MIB and size < MAX_BINARY_MIB


def main() -> int:
    with Cluster.running() as cluster:
        Release(cluster).install()
        met = [measure_sidecar(cluster)]
        print("| Sidecars | Rules | Write | Half have it | 99% have it | 99%, worst | Memory |")
        print("|---|---|---|---|---|---|---|", flush=True)
        for sidecars, rules in SIZES:
            # A new process, so that its peak memory is this size's alone.
            Operator(cluster).scale(0)
            Operator(cluster).scale(1)
            with tempfile.TemporaryDirectory() as folder:
                met.append(measure(cluster, sidecars, rules, Path(folder)))
            cluster.kubectl("delete", "piirules,clusterpiirules", "--all", "-A", "--wait=false")
            cluster.kubectl("delete", "namespaces", "-l", "run", "--wait=false")
    if not all(met):
        of_operator = f"{MAX_SECONDS:g} s and {MAX_MIB} MiB for the operator"
        of_sidecar = f"{MAX_SIDECAR_MIB} MiB and a binary of {MAX_BINARY_MIB} for a sidecar"
        print(f"Missed a target: {of_operator}, {of_sidecar}.", file=sys.stderr)
    return 0 if all(met) else 1


sys.exit(main())
