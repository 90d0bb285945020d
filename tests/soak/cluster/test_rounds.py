"""A short set of fault rounds. `make cluster-faults` runs a hundred."""

import subprocess
import sys

import pytest

from soak.cluster.history import QueueHistory, StreamHistory
from support.programs import TESTS, require


@pytest.mark.timeout(300)
def test_no_promise_is_broken():
    require("etcd", "run `make etcd`")
    require("ip", "apt install iproute2")
    faults = [f"--fault={kind}" for kind in ("pause-leader", "part-one-way", "kill-everything")]
    command = [sys.executable, "-m", "soak.cluster", "--rounds=3", "--seed=1", *faults]
    done = subprocess.run(command, cwd=TESTS, capture_output=True, text=True)
    assert (done.returncode, "none lost" in done.stdout) == (0, True), done.stdout + done.stderr


@pytest.mark.parametrize(
    ("final", "finding"),
    [
        ([], "lost the confirmed"),
        ([b"0 a", b"0 b"], "a duplicate"),
        ([b"0 a"], "rolled back"),
        ([b"0 a", b"1 b"], "has had"),
    ],
)
def test_the_checker_finds_each_broken_promise(final, finding):
    history = StreamHistory("events")
    history.sent, history.confirmed, history.delivered = {b"0 a", b"0 b", b"1 a", b"1 b"}, 1, {1: {b"1 a"}}
    history.check([b"0 a", b"1 a"])
    with pytest.raises(AssertionError, match=finding):
        history.check(final)


def test_the_checker_finds_a_message_that_a_queue_lost():
    history = QueueHistory("jobs")
    history.sent = history.confirmed = {b"one"}
    with pytest.raises(AssertionError, match="lost"):
        history.check()
