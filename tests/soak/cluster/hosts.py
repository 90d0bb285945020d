"""Hosts as network namespaces on one bridge. All of it lives inside a namespace of this process's own."""

import contextlib
import os
import subprocess
import sys

from support.programs import eventually

_INSIDE = "ROUNDS_INSIDE"
_NOBODY = "02:00:00:00:00:ff"


def enter_own_network():
    """Run this program again in new namespaces, which need no privileges. Its end ends every process in them."""
    if not os.environ.get(_INSIDE):
        options = ["--user", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
        os.execvpe("unshare", ["unshare", *options, *sys.orig_argv], {**os.environ, _INSIDE: "1"})
    _ip((), "link set lo up", "link add hub type bridge", "address add 192.0.2.254/24 dev hub", "link set hub up")


def _ip(prefix, *commands):
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Host(contextlib.ExitStack):
    def __init__(self, number):
        super().__init__()
        self.address = f"192.0.2.{number}"
        self._blocked = set()
        holder = self.enter_context(subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE))
        eventually(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != os.readlink("/proc/self/ns/net"))
        self.prefix = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        """Runs a command on this host."""
        _ip(
            (), f"link add to{number} type veth peer name eth0 netns {holder.pid}", f"link set to{number} master hub up"
        )
        _ip(self.prefix, "link set lo up", f"address add {self.address}/24 dev eth0", "link set eth0 up")

    def block(self, *addresses):
        """What it sends to these vanishes without a sign, because it goes to a card that does not exist."""
        self._blocked.update(addresses)
        _ip(self.prefix, *(f"neighbour replace {each} lladdr {_NOBODY} dev eth0 nud permanent" for each in addresses))

    def heal(self):
        if self._blocked:
            _ip(self.prefix, *(f"neighbour delete {each} dev eth0" for each in self._blocked))
            self._blocked.clear()
