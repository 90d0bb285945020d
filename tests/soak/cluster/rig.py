"""Three nodes and three members of etcd, each on a host of its own, and the faults that they can suffer."""

import contextlib
import shutil
import signal
import subprocess
import time

import httpx

from soak.cluster.hosts import Host
from support.cluster import Cluster
from support.programs import eventually
from tailrace.tools.process import COMMAND

CLIENTS = "192.0.2.254"
LEASE_SECONDS = 3


class EtcdMember:
    def __init__(self, folder, host, hosts):
        self.host, self.url, self._folder = host, f"http://{host.address}:2379", folder
        peer_url = f"http://{host.address}:2380"
        self._command = [
            *host.prefix,
            *("etcd", f"--name={host.address}", f"--data-dir={folder}/etcd-{host.address}"),
            *(f"--listen-client-urls={self.url}", f"--advertise-client-urls={self.url}"),
            *(f"--listen-peer-urls={peer_url}", f"--initial-advertise-peer-urls={peer_url}"),
            "--initial-cluster=" + ",".join(f"{each.address}=http://{each.address}:2380" for each in hosts),
        ]
        self.process = None

    def start(self):
        if self.process is None:
            with open(self._folder / f"etcd-{self.host.address}.log", "ab") as log:
                self.process = subprocess.Popen(self._command, stdout=log, stderr=log)

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
        self.process = None

    def is_leader(self):
        with contextlib.suppress(httpx.HTTPError):
            status = httpx.post(f"{self.url}/v3/maintenance/status", json={}, trust_env=False, verify=False).json()
            return "leader" in status and status["leader"] == status["header"]["member_id"]


class Rig(Cluster):
    """Each fault returns as it ends, and `mend` undoes it. `outlast` waits for the clients to get through."""

    def __init__(self, folder, dice):
        super().__init__(folder, None, "loopback_users = none\n")
        self.dice = dice
        self.outlast = None
        self.hosts = [self.enter_context(Host(number)) for number in range(1, 7)]
        self.etcd = [EtcdMember(folder, host, self.hosts[3:]) for host in self.hosts[3:]]
        for member in self.etcd:
            self.callback(member.kill)
        for name, host in zip("abc", self.hosts, strict=False):
            self.etcd_url = ",".join(member.url for member in dice.sample(self.etcd, 3))
            self.options = {"command": [*host.prefix, *COMMAND]}
            node = self.make(name, arguments=[f"--bind={host.address}"])
            node.host, node.place = host.address, host

    def mend(self):
        for host in self.hosts:
            host.heal()
        for member in self.etcd:
            member.start()
        for name, node in self.running.items():
            assert node.process.poll() is None, f"node {name} has ended by itself:\n{node.log[-3000:]}"
        self.start(*(self.nodes.keys() - self.running.keys()))

    def some_leader(self):
        return self.leader(self.dice.choice([0, 0, 1, 2]))

    def kill_leader(self):
        self.some_leader().kill()
        self.outlast()

    def unplug_leader(self):
        """Its machine dies: nothing tells the others, not even a refused connection."""
        node = self.some_leader()
        node.place.block(CLIENTS, *(host.address for host in self.hosts if host is not node.place))
        node.kill()
        self.outlast()

    def pause_leader(self):
        node = self.some_leader()
        node.process.send_signal(signal.SIGSTOP)
        time.sleep(LEASE_SECONDS + 0.5)
        self.outlast()
        node.process.send_signal(signal.SIGCONT)

    def part_both_ways(self):
        self._part(is_deaf=True, is_mute=True)

    def part_one_way(self):
        self._part(is_deaf=(is_deaf := self.dice.random() < 0.5), is_mute=not is_deaf)

    def lose_etcd_leader(self):
        eventually(lambda: next(filter(EtcdMember.is_leader, self.etcd), None), 60).kill()
        time.sleep(LEASE_SECONDS)
        self.outlast()

    def lose_etcd(self):
        for member in self.etcd:
            member.kill()
        time.sleep(self.dice.uniform(1, LEASE_SECONDS + 2))

    def wipe_follower(self):
        node = self.dice.choice(self.followers())
        node.kill()
        shutil.rmtree(node.data_dir)

    def kill_everything(self):
        everything = [*self.nodes.values(), *self.etcd]
        for each in everything:
            each.process.kill()
        for each in everything:
            each.kill()

    def fail_over_twice(self):
        first = self.leader()
        first.kill()
        second = eventually(
            lambda: self.running.get((self.status() or {"stores": [{}]})["stores"][0].get("leader")), 60
        )
        second.kill()
        first.start()

    def restart_leader(self):
        self.some_leader().stop()

    def _part(self, is_deaf, is_mute):
        """From the other nodes, from etcd or from both. Clients still reach it."""
        place = self.some_leader().place
        others = [host for host in self.dice.choice([self.hosts, self.hosts[:3], self.hosts[3:]]) if host is not place]
        if is_mute:
            place.block(*(host.address for host in others))
        for host in others if is_deaf else ():
            host.block(place.address)
        time.sleep(LEASE_SECONDS + 0.5)
        self.outlast()


FAULTS = {
    fault.__name__.replace("_", "-"): fault
    for fault in (
        Rig.kill_leader,
        Rig.unplug_leader,
        Rig.pause_leader,
        Rig.part_both_ways,
        Rig.part_one_way,
        Rig.lose_etcd_leader,
        Rig.lose_etcd,
        Rig.wipe_follower,
        Rig.kill_everything,
        Rig.fail_over_twice,
        Rig.restart_leader,
    )
}
