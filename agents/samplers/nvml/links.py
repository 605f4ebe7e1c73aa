"""How well each pair of cards is connected: by NVLink, and then by how near they are on PCIe."""

from itertools import combinations

import pynvml

from rota.agents.samplers.nvml.query import Query
from rota.schemas.spec.inventory import Link

NVLINK_SCORE = 100
"""For each link between two cards. The nearest place on PCIe scores 60, and the farthest 10."""


def read_links(cards: int) -> tuple[Link, ...]:
    """The score of each pair of cards. Empty if they are all the same."""
    handles = {index: Query(index)(pynvml.nvmlDeviceGetHandleByIndex) for index in range(cards)}
    queries = {index: Query(handle) for index, handle in handles.items() if handle}
    buses = {index: _address(query(pynvml.nvmlDeviceGetPciInfo)) for index, query in queries.items()}
    peers = {index: _nvlink_peers(query) for index, query in queries.items()}
    # A link that leads to no card leads to an NVSwitch, which joins all the cards that are linked to one.
    switched = {index: sum(peer not in buses.values() for peer in found) for index, found in peers.items()}
    links = []
    for one, other in combinations(queries, 2):
        level = queries[one](pynvml.nvmlDeviceGetTopologyCommonAncestor, handles[other])
        pcie = 0 if level is None else max(0, pynvml.NVML_TOPOLOGY_SYSTEM + 10 - level)
        nvlinks = peers[one].count(buses[other]) + min(switched[one], switched[other])
        links.append((one, other, NVLINK_SCORE * nvlinks + pcie))
    return tuple(links) if len({score for _, _, score in links}) > 1 else ()


def _nvlink_peers(query: Query) -> list[str]:
    active = (
        link for link in range(pynvml.NVML_NVLINK_MAX_LINKS) if query(pynvml.nvmlDeviceGetNvLinkState, link)
    )
    return [_address(query(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, link)) or "switch" for link in active]


def _address(pci: pynvml.nvmlPciInfo_t | None) -> str:
    return "" if pci is None else str(pci.busId).upper()
