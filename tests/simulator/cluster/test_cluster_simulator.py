"""A fixed set of seeds. `make soak-cluster` runs as many as asked."""

import pytest

from simulator.cluster.world import ClusterWorld
from simulator.world import simulate
from tailrace.streams.cluster.leader import Leader


@pytest.mark.parametrize("seed", range(10))
def test_no_promise_is_broken(seed):
    simulate(seed, ClusterWorld)


def test_a_seed_replays_exactly():
    assert simulate(1, ClusterWorld).trace == simulate(1, ClusterWorld).trace


def test_a_leader_that_confirms_alone_is_noticed(monkeypatch):
    async def wait_for_nobody(leader, sequence):
        pass

    monkeypatch.setattr(Leader, "_await_replicas", wait_for_nobody)
    with pytest.raises(Exception, match=r"Seed \d+ failed. Replay it with: make soak-cluster"):
        [simulate(seed, ClusterWorld) for seed in range(100)]
