"""The client when connections break, the stream changes, or the other end is not what it should be."""

import ssl

import pytest
import trio
import trio.testing
import trustme

import tailrace
from support.programs import free_ports
from support.relay import Relay
from support.stream_client import fill, numbered, read, take


@pytest.fixture
async def direct(broker):
    async with tailrace.connect(broker.stream_uri) as client:
        yield client


@pytest.fixture
async def relay(broker, nursery):
    return await Relay(broker.stream_port).start(nursery)


@pytest.mark.parametrize("group", [None, "g"])
async def test_cut_connections_cause_no_gap_or_repeat(either_broker, nursery, name, group):
    relay = await Relay(either_broker.stream_port).start(nursery)
    async with tailrace.connect(relay.uri) as client:
        await client.create_stream(name)
        async with client.consumer(name, group=group) as consumer, client.producer(name) as producer:
            found = []
            for start in range(0, 20_000, 5000):
                await producer.send_batch(numbered(start, start + 5000))
                await trio.sleep(start / 5_000_000)
                relay.cut()
                found += await take(consumer, start + 1 - len(found))
            await producer.send(b"20000")
            found += await take(consumer, 20_001 - len(found))
        assert found == numbered(0, 20_001)
        assert producer.confirmed == 20_001
        await client.delete_stream(name)


async def test_a_killed_broker_is_ridden_out(own_broker, name):
    async with tailrace.connect(own_broker.stream_uri) as client:
        await client.create_stream(name)
        async with client.consumer(name) as consumer, client.producer(name) as producer:
            await producer.send_batch(numbered(0, 5_000))
            found = await take(consumer, 1)
            await trio.to_thread.run_sync(own_broker.kill_and_restart)
            await producer.send(b"5000")
            found += await take(consumer, 5_001 - len(found))
        assert found == numbered(0, 5_001)
        assert await client.bounds(name) == (0, 5_001)


async def test_a_temporary_name_is_forgotten(direct, name):
    await direct.create_stream(name)
    async with direct.producer(name) as producer:
        await producer.send(b"x")
    assert await direct.last_publishing_id(name, producer.name) == 0


@pytest.mark.parametrize("length", [1, 10])
async def test_a_recreated_stream_is_noticed(direct, relay, name, length):
    await direct.create_stream(name)
    async with (
        tailrace.connect(relay.uri) as client,
        client.consumer(name) as consumer,
        client.producer(name) as producer,
    ):
        await producer.send_batch(numbered(0, 3))
        await producer.flush()
        await take(consumer, 3)
        relay.open = False
        relay.cut()
        await trio.sleep(0.01)
        await direct.delete_stream(name)
        await fill(direct, name, numbered(0, length))
        relay.open = True
        for waiting in (consumer.receive, producer.wait_failed):
            with pytest.raises(tailrace.StreamChangedError, match="recreated or rewound"):
                await waiting()


async def test_a_group_that_was_moved_meanwhile_is_followed(direct, relay, name):
    await fill(direct, name, numbered(0, 5))
    async with tailrace.connect(relay.uri) as client, client.consumer(name, group="g") as consumer:
        batch = await anext(consumer)
        relay.open = False
        relay.cut()
        await direct.store_offset(name, "g", 1)
        relay.open = True
        consumer.mark(batch)
        assert await take(consumer, 3) == numbered(2, 5)


async def test_retrying_is_bounded(direct, relay, name):
    await direct.create_stream(name)
    async with tailrace.connect(relay.uri, retry_seconds=0.1) as client, client.consumer(name) as consumer:
        relay.open = False
        relay.cut()
        with pytest.raises(tailrace.ConnectionLostError, match=r"Gave up after 0\.1 seconds"):
            await consumer.receive()


async def test_a_silent_broker_is_given_up(direct, relay, name, mock_clock):
    await direct.create_stream(name)
    async with tailrace.connect(relay.uri, retry_seconds=0) as client, client.consumer(name) as consumer:
        relay.alter = lambda data: b""
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(121)
        with pytest.raises(tailrace.ConnectionLostError, match="stopped sending heartbeats"):
            await consumer.receive()


async def test_a_chunk_altered_on_the_way_is_not_delivered(direct, relay, name):
    await fill(direct, name, [b"precious"])
    relay.alter = lambda data: data.replace(b"precious", b"specious")
    async with tailrace.connect(relay.uri) as client:
        with pytest.raises(tailrace.DamagedError, match="offsets 0 to 0 fails its checksum"):
            await read(client, name)


async def test_what_goes_wrong_at_the_start_is_named(relay):
    relay.alter = lambda data: b"HTTP/1.1 400 Bad Request"
    for uri, reason in [
        (f"127.0.0.1:{free_ports(1)[0]}", "Cannot reach a broker .*connection refused"),
        (relay.uri, "does not speak the Stream protocol"),
    ]:
        with pytest.raises(tailrace.ClientError, match=reason):
            async with tailrace.connect(uri):
                pass


async def test_tls_checks_the_certificate_and_presents_ours(broker, nursery, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("me").private_key_and_cert_chain_pem.write_to_path(tmp_path / "me.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.issue_cert("broker.test").configure_cert(context)
    authority.configure_trust(context)
    relay = await Relay(broker.stream_port).start(nursery, context)

    async def attempt(*options):
        async with tailrace.connect(f"rabbitmq-stream+tls://{relay.uri}?{'&'.join(options)}") as client:
            return client.server_properties["tailrace_version"]

    trust, host, mine = (
        f"cacertfile={tmp_path}/ca.pem",
        "server_name_indication=broker.test",
        f"certfile={tmp_path}/me.pem",
    )
    assert await attempt(trust, host, mine) == tailrace.__version__
    assert await attempt("verify=verify_none", mine) == tailrace.__version__
    for options, reason in [
        ((host, mine), "Cannot trust"),
        ((trust, mine), "Cannot trust.*mismatch"),
        ((trust, host), "Lost the connection"),
        (("cacertfile=/nowhere",), "Cannot load the TLS files"),
    ]:
        with pytest.raises(tailrace.ClientError, match=reason):
            await attempt(*options)
