"""The whole proxy, between librdkafka and Apache Kafka."""

import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from harness import ROOT, Process
from harness.settings import classpath

from .figures import Figure, ratios
from .stage import REPEATS, Stage, cpu_seconds, generator, measure, mebibytes

RECORDS = 150_000
RATE = 10_000
SOAK_MINUTES = 20
VARIATIONS = {
    "lz4": "--codec=lz4",
    "zstd": "--codec=zstd",
    "200 B Avro": "--size=200",
    "1 KB JSON": "--format=json",
    "1 KB Protobuf": "--format=protobuf",
    "connections": "--connections=10",
    "partitions": "--partitions=10",
}


def java_interceptor() -> list[float]:
    records = subprocess.check_output([generator(), "records", "avro", "1000"])
    source, schema = ROOT / "bench/java/Interceptor.java", ROOT / "bench/order.avsc"
    java = ["java", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", classpath("avro")]
    printed = subprocess.check_output(
        [*java, str(source), str(schema), str(REPEATS)], input=records
    )
    return [float(line) for line in printed.split()]


class Trials:
    """Keeps, by the name of a trial, one sample for each repeat."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.nanoseconds: dict[str, list[float]] = defaultdict(list)
        self.p99: dict[str, list[float]] = defaultdict(list)

    def run(self, name: str, via: tuple[str, Process], prefix: str, option: str = "") -> None:
        """With no option, it also reads the topic back."""
        address, process = via
        count = 3 * RATE if option.startswith("--rate") else RECORDS
        with self.stage.topic(prefix, 10 if option.startswith("--partitions") else 1) as topic:
            for command in ["produce"] if option else ["produce", "consume"]:
                before = cpu_seconds(process)
                measured = measure(command, address, topic, count, *option.split())
                trial = f"{name} {command}"
                self.nanoseconds[trial].append((cpu_seconds(process) - before) * 1e9 / count)
                self.seconds[trial].append(measured["seconds"])
                self.p99[trial].append(measured.get("p99", 0))


def figures(stage: Stage) -> Iterator[Figure]:
    haproxy = (stage.kafka.address("HAPROXY"), stage.haproxy)
    Trials(stage).run("warms the broker", haproxy, "plain")
    trials, idle, private, busy = Trials(stage), [], [], []
    for _ in range(REPEATS):
        with stage.proxy() as process:
            proxy = (process.bootstrap, process)
            time.sleep(0.5)
            idle.append(mebibytes(process.pid, "VmRSS"))
            private.append(mebibytes(process.pid, "RssAnon"))
            trials.run("direct", (stage.kafka.bootstrap, process), "plain")
            trials.run("haproxy", haproxy, "plain")
            trials.run("plain", proxy, "plain")
            trials.run("encrypted", proxy, "encrypted")
            busy.append(mebibytes(process.pid, "VmHWM"))
            trials.run("paced haproxy", haproxy, "plain", f"--rate={RATE}")
            trials.run("paced", proxy, "encrypted", f"--rate={RATE}")
            for name, option in VARIATIONS.items():
                trials.run(name, proxy, "encrypted", option)
    cpu, seconds, encrypting = (
        trials.nanoseconds,
        trials.seconds,
        trials.nanoseconds["encrypted produce"],
    )

    for way in ("produce", "consume"):
        passing = ratios(cpu[f"plain {way}"], cpu[f"haproxy {way}"])
        yield Figure(f"CPU with no rule, {way}", passing, "× HAProxy's", at_most=1.25)
    unit = f"× the Java interceptor's ({statistics.median(encrypting):.0f} ns)"
    against_java = ratios(encrypting, java_interceptor())
    yield Figure("CPU, 1 KB Avro, three fields encrypted", against_java, unit, at_most=0.5)
    codecs = measure("engine", REPEATS)
    for codec in ("lz4", "zstd"):
        floor = [own + plain for own, plain in zip(codecs[codec], encrypting, strict=True)]
        packed = ratios(cpu[f"{codec} produce"], floor)
        unit = f"× codec plus uncompressed ({statistics.median(cpu[f'{codec} produce']):.0f} ns)"
        yield Figure(f"The same with {codec}", packed, unit, at_most=1.3)
    for name in ("200 B Avro", "1 KB JSON", "1 KB Protobuf"):
        yield Figure(
            f"The same with {name}", ratios(cpu[f"{name} produce"], encrypting), "× 1 KB Avro"
        )
    for name in ("partitions", "connections"):
        spread = ratios(cpu[f"{name} produce"], encrypting)
        yield Figure(f"The same records over ten {name}", spread, "× one", at_most=10)
    for way in ("produce", "consume"):
        ours, work = seconds[f"encrypted {way}"], f"Throughput with encryption, {way}"
        yield Figure(work, ratios(seconds[f"haproxy {way}"], ours), "× HAProxy's", at_least=0.85)
        yield Figure(work, ratios(seconds[f"direct {way}"], ours), "× a direct connection's")
    later = ratios(trials.p99["paced produce"], trials.p99["paced haproxy produce"])
    yield Figure(
        "p99 produce latency at 10,000 records a second", later, "× HAProxy's", at_most=1.25
    )
    yield Figure("Memory, idle", idle, "MiB", at_most=15)
    yield Figure("Memory, idle, without the binary's shared pages", private, "MiB")
    yield Figure("Memory, flat out", busy, "MiB", at_most=48)


def soak(stage: Stage) -> Iterator[Figure]:
    with stage.proxy() as proxy, stage.topic("encrypted") as topic, ThreadPoolExecutor() as pool:
        job = (proxy.bootstrap, topic, 60 * SOAK_MINUTES * RATE)
        loads = [
            pool.submit(measure, "produce", *job, f"--rate={RATE}"),
            pool.submit(measure, "consume", *job),
        ]
        sizes = []
        while not all(load.done() for load in loads):
            sizes.append(mebibytes(proxy.pid, "VmRSS"))
            time.sleep(1)
        for load in loads:
            load.result()
    early = statistics.median(sizes[120:300])
    growth = [size / early for size in sizes[-180:]]
    work = f"Memory after {SOAK_MINUTES} minutes of writing and reading 10,000 records a second"
    yield Figure(work, growth, f"× that of minutes 3 to 5 ({early:.0f} MiB)", at_most=1.1)
