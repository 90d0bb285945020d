"""A workload is a few clients, with a model of what they may see. It reaches brokers only through sites.

| A site's method | Gives |
|---|---|
| `await connect(protocol)` | a trio stream to its "stream" or "amqp" listener, once it is up |
| `uri(protocol, seen_from)` | its address, for a link on another site or on itself |
| `await put_parameter(component, name, value)` | returns once that is stored |
| `age_bound()` | seconds that grow at least as fast as its clock moves, either way |
"""

import trio


class Workload:
    """`far` is where links lead, and may be `site` itself. `pace` scales the pauses between steps."""

    def __init__(self, name, dice, site, far, pace=1.0):
        self.name, self.dice, self.site, self.far = name, dice, site, far
        self._pauses = [pace * each for each in dice.choice([[0, 0.01, 0.4], [0, 0, 0.002, 0.03, 1.2], [0.03, 0.3]])]
        self.is_set_up = False
        self.plan()

    def plan(self):
        """Throw the dice for what it will do."""

    async def set_up(self):
        """Declare what it needs."""

    def clients(self):
        """Async functions that run until they are cancelled, however often the broker dies."""
        raise NotImplementedError

    async def audit(self):
        """Once the clients have gone and the faults have ended, account for every message. Return how many."""
        raise NotImplementedError

    async def pause(self):
        await trio.sleep(self.dice.choice(self._pauses) * self.dice.random())

    async def run(self):
        await self.set_up()
        self.is_set_up = True
        async with trio.open_nursery() as nursery:
            for client in self.clients():
                nursery.start_soon(client)
