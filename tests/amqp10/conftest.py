import pytest

from support.amqp10 import Peer


@pytest.fixture
def dial(stack):
    """`dial(server)` opens a peer that hangs up after the test."""
    return lambda server, **options: stack.enter_context(Peer(server, **options))


@pytest.fixture
def peer(broker, dial):
    return dial(broker)
