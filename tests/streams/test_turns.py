import trio

from tailrace.streams.turns import Turns


async def test_a_commit_that_outlasts_the_services_starts_no_task():
    started = []

    async def job():
        started.append(True)

    async with trio.open_nursery() as services:
        turns = Turns(services)
        turns.spawn(job)
        services.cancel_scope.cancel()
    turns.spawn(job)
    await trio.lowlevel.checkpoint()
    assert started == [True]
