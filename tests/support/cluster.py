"""A cluster of real processes on loopback."""

import contextlib
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tailrace.tools.etcd_process import EtcdProcess

from .programs import eventually, require
from .servers import BrokerProcess


def etcd_server(folder, *arguments):
    require("etcd", "run `make etcd`, which needs micromamba")
    return EtcdProcess(folder, *arguments)


class Cluster(contextlib.ExitStack):
    """Its nodes, by name, are killed as the block ends. Clusters can share an etcd."""

    def __init__(self, folder, etcd_url, config="", **options):
        super().__init__()
        self.folder, self.etcd_url, self.options = folder, etcd_url, options
        self.config = f"cluster_formation.etcd.cluster_name = {uuid.uuid4().hex}\ncluster.listener.port = 0\n{config}"
        self.nodes = {}

    def __getitem__(self, name):
        return self.nodes[name]

    def make(self, name, config="", arguments=()):
        """A node that has yet to start."""
        arguments = f"--etcd={self.etcd_url}", f"--node={name}", *arguments
        node = BrokerProcess(self.folder / name, *arguments, config=f"{self.config}\n{config}", **self.options)
        node.name, self.nodes[name] = name, node
        self.callback(self._end, node)
        return node

    def start(self, *names):
        """Start new nodes, or stopped ones again, and wait until every replica that is up is in sync."""
        nodes = [self.nodes.get(name) or self.make(name) for name in names]
        with ThreadPoolExecutor() as threads:
            list(threads.map(BrokerProcess.start, nodes))
        self.settle()
        return self

    @property
    def running(self):
        return {name: node for name, node in self.nodes.items() if node.process}

    def status(self):
        """What a running node answers, if it does."""
        with contextlib.suppress(httpx.HTTPError):
            url = f"{next(iter(self.running.values())).http_url}/api/cluster"
            return httpx.get(url, auth=("guest", "guest"), trust_env=False, verify=False).raise_for_status().json()

    def settle(self, seconds=60):
        def settled():
            found, up = self.status(), self.running.keys()
            if not found or {node["name"] for node in found["nodes"] if node["up"]} != up:
                return None
            stores = found["stores"]
            wanted = min(found["replicas"], len(found["nodes"]))
            is_whole = "cluster.stores" in self.config or len(stores) >= len(found["nodes"])
            is_placed = all(len(each["replicas"]) == wanted or len(up) < wanted for each in stores)
            is_level = all(each["leader"] in up and up & each["replicas"] <= set(each["in_sync"]) for each in stores)
            return is_whole and is_placed and is_level and found

        try:
            return eventually(settled, seconds)
        except AssertionError:
            pytest.fail(f"The cluster did not settle: {self.status()}\n{self.logs()}")

    def leader(self, store=0):
        return self.nodes[self.settle()["stores"][store]["leader"]]

    def followers(self, store=0):
        leader = self.leader(store)
        return [node for node in self.running.values() if node is not leader]

    def logs(self):
        return "\n".join(f"--- {name}\n{node.log[-6000:]}" for name, node in self.nodes.items() if node.ready_line)

    def _end(self, node):
        node.kill()
        assert not node.ready_line or "Traceback" not in node.log, node.log
