"""A fixed set of seeds. `make soak` runs as many as asked."""

import pytest

from simulator.machine import Disk
from simulator.mutants import ORDERS, mutated, syncs
from simulator.world import simulate


@pytest.mark.parametrize("seed", range(60))
def test_no_promise_is_broken(seed):
    simulate(seed)


@pytest.mark.parametrize("seed", range(3))
def test_a_seed_replays_exactly(seed):
    first, second = simulate(seed), simulate(seed)
    assert first.trace == second.trace
    assert [node.disk.steps for node in first.nodes] == [node.disk.steps for node in second.nodes]


@pytest.mark.parametrize(
    ("operation", "part"), [("sync", "journal"), ("sync", ".segment"), ("sync", "snapshot"), ("sync_folder", "logs/")]
)
def test_a_disk_that_ignores_a_sync_is_noticed(monkeypatch, operation, part):
    honest = getattr(Disk, operation)
    monkeypatch.setattr(Disk, operation, lambda disk, path: part in path or honest(disk, path))
    with pytest.raises(Exception, match=r"Seed \d+ failed. Replay it"):
        list(map(simulate, range(100)))


def test_every_mutant_still_fits_the_source():
    assert all(map(mutated, [*syncs(), *ORDERS]))
