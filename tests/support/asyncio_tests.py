"""For tests of client libraries that are written for asyncio."""

import asyncio
import functools


def on_asyncio(test):
    """Run an async test on asyncio instead of trio."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), 60))

    return run


async def until(check):
    while not check():  # noqa: ASYNC110 (the clients offer nothing to wait on)
        await asyncio.sleep(0.01)
