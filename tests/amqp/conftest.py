import pytest

from support.amqp import Client


@pytest.fixture
def connect():
    """`connect(server)` opens a client that is closed after the test."""
    clients = []
    yield lambda server: clients.append(Client(server)) or clients[-1]
    for client in clients:
        client.close()


@pytest.fixture
def client(either_broker, connect, name):
    """A client of Tailrace and then of RabbitMQ, for what both must do alike. It may use `name` and `name.dead`."""
    yield connect(either_broker)
    cleaner = connect(either_broker).channel
    for queue in (name, f"{name}.dead"):
        cleaner.queue_delete(queue)
    cleaner.exchange_delete(name)


@pytest.fixture
def ours(broker, connect):
    """A client of Tailrace alone."""
    return connect(broker)
