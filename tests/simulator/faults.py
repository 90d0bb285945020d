"""What goes wrong, and when."""

import trio

from simulator.node import CLIENTS, ROOMY_BYTES

# Counting only one kind of step gives the rare ones, such as a checkpoint's, their share of the faults.
TRIGGERS = [
    ("", ""),
    ("", ""),
    ("write", "journal"),
    ("sync", "journal"),
    ("write", ".segment"),
    ("sync", ".segment"),
    ("write", "-1.segment"),
    ("write", "snapshot"),
    ("rename", ""),
    ("sync_folder", ""),
    ("make_folder", ""),
    ("remove", "logs"),
]


class Fuse:
    """Calls `blow` a few disk operations after the `count`th that matches."""

    def __init__(self, dice, count, blow):
        self._operation, self._path = dice.choice(TRIGGERS)
        self._count = count * (1 if self._operation else 6)
        self._delay = dice.choice([0, 0, 1, 1, 1, 2, 3, 5, 8, 14])
        self._blow = blow

    def __call__(self, operation, path):
        if self._count > 0:
            self._count -= operation.startswith(self._operation) and self._path in path
        if self._count == 0:
            self._delay -= 1
            if self._delay == -1:
                self._blow()


async def end_lives(node, count):
    """End that many of the node's lives, some of them during recovery or a clean stop."""
    dice, world = node.dice, node.world

    def crash():
        loses_power = dice.random() < 0.55
        fault = "loses power" if loses_power else "is killed"
        world.note(f"{node.host} {fault} at step {node.disk.steps}", "crashes" if node.broker else "crashes while down")
        node.die(loses_power)

    def fail_sync():
        world.note(f"{node.host} fails its next sync")
        node.disk.sync_fails_at = 0

    try:
        for _ in range(count):
            life, is_early = node.lives, dice.random() < 0.3
            if not is_early:
                await node.serving()
                await trio.sleep(dice.choice([0, 0, 0.3, 1, 3]) * dice.random())
            node.on_step = Fuse(dice, dice.randint(1, 2 if is_early else 5), dice.choice([crash, crash, fail_sync]))
            for end in (dice.choice([crash, node.stop]), crash):
                with trio.move_on_after(dice.choice([0.05, 0.5, 2]) * dice.random()):
                    await node.next_life()
                if node.lives == life:
                    end()
            if node.lives == life:
                await node.next_life()
            node.on_step = lambda operation, path: None
    finally:
        node.on_step = lambda operation, path: None


async def disturb(node):
    """Until cancelled, the faults that a node lives through."""
    dice, world, network = node.dice, node.world, node.world.network

    async def jump():
        milliseconds = dice.choice([-1, 1]) * dice.choice([300, 5000, 100_000, 10**9])
        world.note(f"the clock of {node.host} jumps by {milliseconds} ms", "clock jumps")
        node.machine.jump(milliseconds)

    async def fill():
        await node.serving()
        world.note(f"the disk of {node.host} fills", "full disks")
        node.disk.fill()
        try:
            await trio.sleep(2 * dice.random())
        finally:
            node.disk.capacity = ROOMY_BYTES

    async def cut():
        if ends := [end for end in network.ends if end.here[0] == node.host]:
            world.note(f"a connection of {node.host} is cut", "cut connections")
            dice.choice(ends).cut()

    async def part():
        other = dice.choice([CLIENTS, *(each.host for each in world.nodes)])
        world.note(f"{node.host} cannot reach {other}", "partitions")
        network.part(node.host, other)
        try:
            await trio.sleep(dice.random())
        finally:
            network.heal()

    async def checkpoint():
        (await node.serving()).commits.checkpoint_soon()

    faults = dice.sample([jump, fill, cut, part, checkpoint, checkpoint], dice.randint(1, 4))
    while True:
        await trio.sleep(1.5 * dice.random())
        await dice.choice(faults)()
