import pytest

from support.stream_peer import peers_of


@pytest.fixture
async def peers():
    async with peers_of() as opened:
        yield opened


@pytest.fixture
async def peer(peers):
    """A connection with publisher 0 on the new stream "s"."""
    opened = await peers.open()
    await opened.create("s")
    return opened


@pytest.fixture
async def stream(peers, peer):
    return peers.broker.vhosts["/"].destinations["s"]
