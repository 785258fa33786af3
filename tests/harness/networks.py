"""Pod networks that the lab's own is not: IPv6, a service mesh's rules, and eBPF load-balancing."""

import contextlib
import ctypes
import os
import platform
import socket
import struct
import threading
from collections.abc import Iterator
from pathlib import Path

from .cluster import NODE_IP, Cluster
from .process import Process, run
from .release import NAMESPACE
from .settings import STATE

IPV6_PREFIX = "fd00:200::"
NODE_IPV6 = f"{IPV6_PREFIX}1"
IPV6_DNS = {
    "dnsPolicy": "None",
    "dnsConfig": {"nameservers": [NODE_IPV6], "searches": ["cluster.local"]},
}
"""For the spec of a pod that `ipv6_services` serves."""

DUAL_STACK = f"""
last=$(ip -4 -o address show eth0 | sed 's|/.*||; s|.*\\.||')
ip address add {IPV6_PREFIX}$last/64 dev eth0 nodad
ip -6 route add default via {NODE_IPV6}
"""
IPV6_ONLY = DUAL_STACK + "ip -4 address flush eth0\n"

SLOW_NAME = "slow.cluster.local."
SLOW_DNS = """nft 'table ip dns { chain c {
    type filter hook input priority 0; udp sport 53 @th,160,40 0x04736c6f77 drop
}; }'"""
"""Loses each answer about `SLOW_NAME`, known by its first label."""


def mesh_rules(*excluded_ports: int) -> str:
    """As Istio's and Linkerd's CNI plugins do: all TCP goes to a proxy, which is not there yet."""
    rules = [
        "PREROUTING -p tcp -j REDIRECT --to-ports 15006",
        "OUTPUT -o lo -m owner ! --uid-owner 1337 -j RETURN",
        "OUTPUT -m owner --uid-owner 1337 -j RETURN",
        *(f"OUTPUT -p tcp --dport {port} -j RETURN" for port in excluded_ports),
        "OUTPUT -p tcp -j REDIRECT --to-ports 15001",
    ]
    return "".join(f"iptables -t nat -A {rule}\n" for rule in rules)


def set_up_pods(namespace: str, script: str) -> str:
    """Has the script run in the network of each new pod there, before any container."""
    (STATE / "hooks" / namespace).write_text(script)
    return namespace


@contextlib.contextmanager
def ipv6_services(cluster: Cluster, folder: Path) -> Iterator[None]:
    """DNS, the operator and the first broker, at the node's IPv6 address."""
    cluster.run("ip", "address", "replace", f"{NODE_IPV6}/64", "dev", "cni0", "nodad")
    brokers = "kafka.kafka.svc.cluster.local kafka-1.kafka.svc.cluster.local"
    names = f"{NODE_IP} {brokers}\n{NODE_IPV6} {brokers} topicveil.{NAMESPACE}.svc.cluster.local"
    (folder / "Corefile").write_text(f". {{\nbind {NODE_IPV6}\nhosts {{\n{names}\n}}\n}}")
    operator = cluster.get("service", "topicveil", "-n", NAMESPACE)["spec"]["clusterIP"]
    dns = Process(["coredns", "-conf", folder / "Corefile"], folder / "dns.log")
    dns.start()
    try:
        dns.wait_for_port(53, NODE_IPV6)
        with _relay(443, operator), _relay(9092, NODE_IP):
            yield
    finally:
        dns.kill()


@contextlib.contextmanager
def _relay(port: int, to: str) -> Iterator[None]:
    def copy(source: socket.socket, target: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection((to, port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=copy, args=pair, daemon=True).start()

    with socket.create_server((NODE_IPV6, port), family=socket.AF_INET6) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def socket_load_balancing(service: tuple[str, int], backend: tuple[str, int]) -> Iterator[None]:
    """As Cilium does: an eBPF program rewrites the argument of `connect` in the lab's pods."""
    address, port = 4, 24  # Offsets in struct bpf_sock_addr.

    def instruction(code: int, target: int, source: int, offset: int, value: bytes) -> bytes:
        return struct.pack("<BBh4s", code, target | source << 4, offset, value)

    program = [
        instruction(0x61, 2, 1, address, b""),  # Load the address.
        instruction(0x56, 2, 0, 6, socket.inet_aton(service[0])),  # Skip unless it is this.
        instruction(0x61, 2, 1, port, b""),
        instruction(0x56, 2, 0, 4, service[1].to_bytes(2)),
        instruction(0xB4, 2, 0, 0, socket.inet_aton(backend[0])),
        instruction(0x63, 1, 2, address, b""),  # Store.
        instruction(0xB4, 2, 0, 0, backend[1].to_bytes(2)),
        instruction(0x63, 1, 2, port, b""),
        instruction(0xB7, 0, 0, 0, b"\1"),  # Allow.
        instruction(0x95, 0, 0, 0, b""),
    ]
    code, licence = ctypes.create_string_buffer(b"".join(program)), ctypes.create_string_buffer(1)
    load, link, cgroup_sock_addr, inet4_connect = 5, 28, 18, 10
    pointers = ctypes.addressof(code), ctypes.addressof(licence)
    name = "topicveil-lab-" + run(["cksum"], f"{STATE}\n").stdout.split()[0]
    root = next(Path("/sys/fs/cgroup").glob("**/cgroup.controllers")).parent
    with contextlib.ExitStack() as descriptors:

        def closing(descriptor: int) -> int:
            descriptors.callback(os.close, descriptor)
            return descriptor

        attributes = struct.pack(
            "IIQQ44xI", cgroup_sock_addr, len(program), *pointers, inet4_connect
        )
        loaded = closing(_bpf(load, attributes))
        cgroup = closing(os.open(root / name, os.O_RDONLY))
        closing(_bpf(link, struct.pack("IIII", loaded, cgroup, inet4_connect, 0)))
        yield


def _bpf(command: int, attributes: bytes) -> int:
    number = {"x86_64": 321, "aarch64": 280}[platform.machine()]
    library = ctypes.CDLL(None, use_errno=True)
    descriptor: int = library.syscall(number, command, attributes, len(attributes))
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
