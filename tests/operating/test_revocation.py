"""What is taken away from a user ends on the connections that they have open."""

import pika
import pytest
import trio

import tailrace
from support import amqp10
from support.api import PASSWORD
from support.stream_peer import Peer, publish_frame
from tailrace.protocol.stream import commands as c
from tailrace.protocol.stream.commands import Code
from tailrace.streams.client import RefusedError
from tailrace.tools.addresses import Addresses


@pytest.fixture
def member(broker, api, vhost):
    """A user who is named after their virtual host."""
    return Addresses(broker.ports, api.add_user(vhost, "management", vhost), PASSWORD, vhost)


@pytest.fixture
async def peer(member):
    async with await trio.open_tcp_stream(member.host, member.stream_port) as stream:
        peer = Peer(stream)
        assert await peer.log_in(member.user, member.password, member.vhost) == Code.OK
        yield peer


@pytest.mark.parametrize("lost", ["read", "write"])
async def test_a_right_to_a_stream(api, vhost, member, peer, lost):
    await peer.create("s")
    await peer.subscribe("s")
    api.put(f"permissions/{vhost}/{vhost}", {"configure": ".*", "write": ".*", "read": ".*", lost: ""})
    assert await peer.receive() == c.MetadataUpdate(Code.STREAM_NOT_AVAILABLE, "s")
    await peer.send(publish_frame(0, [0], [b"refused"]))
    assert isinstance(await peer.receive(), c.PublishError)
    api.load(vhost, "s", "not for them")
    await peer.quiet()
    assert api.bodies(vhost, "s") == ["not for them"]


async def test_a_follower_that_loses_read_stops_with_the_reason(api, vhost, member):
    api.put(f"streams/{vhost}/s")
    async with tailrace.connect(member.stream_uri) as client, client.consumer("s", follow=True) as consumer:
        api.put(f"permissions/{vhost}/{vhost}", {"configure": "", "write": "", "read": ""})
        api.load(vhost, "s", "not for them")
        with pytest.raises(RefusedError, match="'s'"):
            await consumer.receive()


@pytest.mark.parametrize("path", ["users/{0}", "permissions/{0}/{0}", "vhosts/{0}"])
async def test_a_deletion_closes_every_protocol(api, vhost, member, peer, amqp, stack, path):
    client, modern = amqp(member), stack.enter_context(amqp10.Peer(member))
    api.get(f"queues/{vhost}", user=vhost)
    api.delete(path.format(vhost))
    assert isinstance(await peer.receive(), c.Close)
    assert amqp10.refusal(modern.wait, amqp10.NOTHING)[0] == "connection"
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker):
        client.connection.sleep(30)
    api.get(f"queues/{vhost}", user=vhost, status=401)
