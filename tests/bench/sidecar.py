"""The whole proxy, between librdkafka and Apache Kafka."""

import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from harness import ROOT, Process
from harness.settings import classpath

from .figures import Figure, ratios
from .latency import RATE
from .stage import REPEATS, Stage, cpu_seconds, generator, measure, mebibytes

RECORDS = 300_000
SOAK_MINUTES = 20
ZSTD = "--codec=zstd"
VARIATIONS = {
    "lz4": "--codec=lz4",
    "200 B Avro": "--size=200",
    "1 KB JSON": "--format=json",
    "1 KB Protobuf": "--format=protobuf",
    "connections": "--connections=10",
    "partitions": "--partitions=10",
}
WAYS = ("produce", "consume")
# For each trial: its baseline, and its targets for CPU and for throughput, each way.
COMPARED = {
    "no rule": ("haproxy", (1.25, 1.25), (None, None)),
    "three fields": ("haproxy", (2.5, 2.5), (0.75, 0.55)),
    "whole value": ("haproxy", (1.8, 1.5), (None, None)),
    "three fields, zstd": ("haproxy, zstd", (None, None), (0.7, 0.65)),
    "whole value, zstd": ("haproxy, zstd", (None, None), (None, None)),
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

    def run(
        self,
        name: str,
        via: tuple[str, Process],
        prefix: str,
        *options: str,
        ways: Sequence[str] = WAYS,
    ) -> None:
        address, process = via
        with self.stage.topic(prefix, 10 if "--partitions=10" in options else 1) as topic:
            for way in ways:
                before, given = cpu_seconds(process), options if way == "produce" else ()
                measured = measure(way, address, topic, RECORDS, *given)
                trial = f"{name} {way}"
                self.nanoseconds[trial].append((cpu_seconds(process) - before) * 1e9 / RECORDS)
                self.seconds[trial].append(measured["seconds"])

    def against_haproxy(self) -> Iterator[Figure]:
        for name, (baseline, most_cpu, least_speed) in COMPARED.items():
            for way, at_most, at_least in zip(WAYS, most_cpu, least_speed, strict=True):
                ours, theirs = f"{name} {way}", f"{baseline} {way}"
                cpu = ratios(self.nanoseconds[ours], self.nanoseconds[theirs])
                unit = f"× HAProxy's ({statistics.median(self.nanoseconds[ours]):.0f} ns)"
                yield Figure(f"CPU, {name}, {way}", cpu, unit, at_most=at_most)
                speed = ratios(self.seconds[theirs], self.seconds[ours])
                rate = RECORDS / statistics.median(self.seconds[ours])
                unit = f"× HAProxy's ({rate:,.0f} a second)"
                yield Figure(f"Throughput, {name}, {way}", speed, unit, at_least=at_least)


def figures(stage: Stage) -> Iterator[Figure]:
    haproxy = (stage.kafka.address("HAPROXY"), stage.haproxy)
    for options in ((), (ZSTD,), ()):
        Trials(stage).run("warms the broker", haproxy, "plain", *options)
    trials, idle, busy = Trials(stage), [], []
    for _ in range(REPEATS):
        with stage.proxy() as process:
            proxy = (process.bootstrap, process)
            time.sleep(0.5)
            idle.append(mebibytes(process.pid, "VmRSS"))
            trials.run("direct", (stage.kafka.bootstrap, process), "plain")
            trials.run("no rule", proxy, "plain")
            trials.run("haproxy", haproxy, "plain")
            trials.run("three fields", proxy, "encrypted")
            trials.run("whole value", proxy, "whole")
            busy.append(mebibytes(process.pid, "VmHWM"))
            trials.run("three fields, zstd", proxy, "encrypted", ZSTD)
            trials.run("haproxy, zstd", haproxy, "plain", ZSTD)
            trials.run("whole value, zstd", proxy, "whole", ZSTD)
            for name, option in VARIATIONS.items():
                trials.run(name, proxy, "encrypted", option, ways=["produce"])
    cpu, seconds = trials.nanoseconds, trials.seconds
    encrypting = cpu["three fields produce"]

    yield from trials.against_haproxy()
    for way in WAYS:
        speed = ratios(seconds[f"direct {way}"], seconds[f"three fields {way}"])
        yield Figure(f"Throughput, three fields, {way}", speed, "× a direct connection's")
    against_java = ratios(encrypting, java_interceptor())
    yield Figure(
        "CPU, three fields, produce", against_java, "× the Java interceptor's", at_most=0.5
    )
    codecs = measure("engine", REPEATS)
    for codec, trial in (("lz4", "lz4"), ("zstd", "three fields, zstd")):
        floor = [own + plain for own, plain in zip(codecs[codec], encrypting, strict=True)]
        unit = f"× codec plus uncompressed ({statistics.median(cpu[f'{trial} produce']):.0f} ns)"
        packed = ratios(cpu[f"{trial} produce"], floor)
        yield Figure(f"The same with {codec}", packed, unit, at_most=1.3)
    for name in ("200 B Avro", "1 KB JSON", "1 KB Protobuf"):
        yield Figure(
            f"The same with {name}", ratios(cpu[f"{name} produce"], encrypting), "× 1 KB Avro"
        )
    for name in ("partitions", "connections"):
        spread = ratios(cpu[f"{name} produce"], encrypting)
        yield Figure(f"The same records over ten {name}", spread, "× one", at_most=10)
    yield Figure("Memory of `topicveil proxy`, idle", idle, "MiB")
    yield Figure("Memory of `topicveil proxy`, flat out", busy, "MiB", at_most=48)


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
