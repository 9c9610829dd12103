"""Sets up links, source NAT and a packet filter in the current network namespace, through the kernel's netlink."""

import ipaddress
import sys
from pathlib import Path
from typing import Any

from pyroute2 import IPRoute
from pyroute2.nftables.expressions import genex, verdict
from pyroute2.nftables.main import NFTables

NETWORK_HEADER, TRANSPORT_HEADER = 1, 2
ACCEPT = 1
TCP = 6

Expressions = list[Any]


def link(name: str, peer_pid: str) -> None:
    """Makes a veth pair whose other end, of the same name, is in the namespace of another process."""
    with IPRoute() as routes:
        routes.link("add", ifname=name, kind="veth", peer={"ifname": name, "net_ns_pid": int(peer_pid)})


def address(name: str, cidr: str, router: str = "") -> None:
    own = ipaddress.IPv4Interface(cidr)
    with IPRoute() as routes:
        [index] = routes.link_lookup(ifname=name)
        routes.addr("add", index=index, address=str(own.ip), prefixlen=own.network.prefixlen)
        routes.link("set", index=index, state="up")
        if router:
            routes.route("add", dst="0.0.0.0/0", gateway=router)


def data(value: bytes) -> dict[str, Any]:
    return {"attrs": [("NFTA_DATA_VALUE", value)]}


def field_is(header: int, offset: int, value: bytes, mask: bytes = b"") -> Expressions:
    size = len(value)
    masking = {"sreg": 1, "dreg": 1, "len": size, "mask": data(mask or b"\xff" * size), "xor": data(bytes(size))}
    return [
        genex("payload", {"dreg": 1, "base": header, "offset": offset, "len": size}),
        genex("bitwise", masking),
        genex("cmp", {"sreg": 1, "op": 0, "data": data(value)}),
    ]


def comes_from(cidr: str) -> Expressions:
    network = ipaddress.IPv4Network(cidr)
    return field_is(NETWORK_HEADER, 12, network.network_address.packed, network.netmask.packed)


def replace_chain(kind: str, hook: str, rules: list[Expressions]) -> None:
    with NFTables() as tables:
        tables.table("add", name="lab")
        tables.chain("add", table="lab", name=hook, hook=hook, type=kind, policy=ACCEPT)
        tables.rule("del", table="lab", chain=hook)
        for rule in rules:
            tables.rule("add", table="lab", chain=hook, expressions=[rule])


def snat(inside: str, public: str) -> None:
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    load = genex("immediate", {"dreg": 1, "data": data(ipaddress.IPv4Address(public).packed)})
    translate = genex("nat", {"type": 0, "family": 2, "reg_addr_min": 1})
    replace_chain("nat", "postrouting", [[*comes_from(inside), load, translate]])


def admit(port: str, *cidrs: str) -> None:
    """Everyone else gets a reset rather than silence, so that no test has to wait for a time-out."""
    to_port = field_is(NETWORK_HEADER, 9, bytes([TCP])) + field_is(TRANSPORT_HEADER, 2, int(port).to_bytes(2))
    accepted = [to_port + comes_from(cidr) + verdict(ACCEPT) for cidr in cidrs]
    replace_chain("filter", "input", [*accepted, [*to_port, genex("reject", {"type": 1})]])


if __name__ == "__main__":
    commands: dict[str, Any] = {"link": link, "address": address, "snat": snat, "admit": admit}
    for line in sys.argv[1:]:
        name, *arguments = line.split()
        commands[name](*arguments)
