"""TLS on every listener, client certificates, and renewal."""

import random
import socket
import ssl

import httpx
import pika
import pytest
import rstream
import trio

from support.asyncio_tests import on_asyncio, until
from support.certificates import Authority
from support.programs import eventually
from support.servers import BrokerProcess
from tailrace.streams.client import ClientError, connect
from tailrace.streams.network import Listener, bind
from tailrace.streams.wire import CONGESTED_BYTES, Receiver
from tailrace.tools.cli.admin import Admin, AdminError
from tailrace.tools.process import BrokerProcessError

LISTENERS = "listeners.ssl.1 = 0\nstream.listeners.ssl.1 = 0\nmanagement.ssl.port = 0\n"
SECURE = ["stream+tls", "amqp+tls", "http+tls"]
MUTUAL = """
ssl_options.verify = verify_peer
ssl_options.versions.1 = tlsv1.2
auth_mechanisms.1 = EXTERNAL
auth_mechanisms.2 = PLAIN
ssl_cert_login_from = common_name
default_user = billing
default_pass = secret
"""


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def secure(authority, tmp_path_factory):
    with BrokerProcess(tmp_path_factory.mktemp("broker"), config=LISTENERS + authority.config) as broker:
        yield broker


@pytest.fixture(scope="module")
def mutual(authority, tmp_path_factory):
    with BrokerProcess(tmp_path_factory.mktemp("broker"), config=LISTENERS + authority.config + MUTUAL) as broker:
        yield broker


def handshake(broker, listener, context):
    """The certificate that the broker shows."""
    with (
        socket.create_connection((broker.host, broker.ports[listener]), timeout=20) as plain,
        context.wrap_socket(plain, server_hostname="localhost") as connection,
    ):
        return connection.getpeercert()


def amqp(broker, context, **options):
    tls = pika.SSLOptions(context, "localhost")
    return pika.BlockingConnection(
        pika.ConnectionParameters(broker.host, broker.ports["amqp+tls"], ssl_options=tls, **options)
    )


@on_asyncio
async def test_stream_client(secure, authority, name):
    address = secure.host, secure.ports["stream+tls"]
    options = {"username": "guest", "password": "guest", "ssl_context": authority.client_context()}
    sent, found = [bytes([n]) * 20_000 for n in range(40)], []
    async with rstream.Producer(*address, **options) as producer, rstream.Consumer(*address, **options) as consumer:
        await producer.create_stream(name)
        await consumer.subscribe(name, lambda message, _: found.append(message))
        await producer.send_batch(name, sent)
        await until(lambda: len(found) >= len(sent))
    assert found == sent


async def test_congestion_that_only_tls_causes_ends_with_a_notice(node, authority):
    class Sender(Receiver):
        def __init__(self, wire):
            self.wire = wire

        def received(self, data):
            self.wire.send(bytes(CONGESTED_BYTES - 1))

        def drained(self):
            self.wire.close()

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(authority.certfile, authority.keyfile)
    listener = Listener("test", bind("127.0.0.1", 0), context)
    node.broker.network.listen(listener, Sender)
    port = listener.port
    async with await trio.open_ssl_over_tcp_stream("127.0.0.1", port, ssl_context=authority.client_context()) as stream:
        await stream.send_all(b"go")
        with trio.fail_after(30):
            assert sum([len(data) async for data in stream]) == CONGESTED_BYTES - 1


def test_amqp_client(secure, authority, name):
    with amqp(secure, authority.client_context()) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare(name, durable=True)
        channel.basic_publish("", name, b"x" * 1_000_000)
        assert channel.basic_get(name, auto_ack=True)[2] == b"x" * 1_000_000


def test_bodies_larger_than_the_socket_takes_arrive_whole_and_in_order(secure, authority, name):
    sent = [random.Random(size).randbytes(size) for size in (6_000_000, 0, 10, 131_072, 200_000, 3_000_000, 10)]
    with amqp(secure, authority.client_context()) as connection:
        channel = connection.channel()
        channel.queue_declare(name)
        for body in sent:
            channel.basic_publish("", name, body)
        deliveries = channel.consume(name, auto_ack=True)
        assert [next(deliveries)[2] for _ in sent] == sent


def test_last_words_are_followed_by_the_goodbye_of_tls(secure, authority):
    with (
        socket.create_connection((secure.host, secure.ports["amqp+tls"]), timeout=20) as plain,
        authority.client_context().wrap_socket(plain, server_hostname="localhost", suppress_ragged_eofs=False) as peer,
    ):
        peer.sendall(b"not AMQP")
        assert peer.recv(100).startswith(b"AMQP")
        assert peer.recv(100) == b""


def test_http_client(secure, authority):
    url = f"https://localhost:{secure.ports['http+tls']}/api/whoami"
    assert httpx.get(url, auth=("guest", "guest"), verify=authority.client_context()).json()["name"] == "guest"


def test_the_command_line_checks_the_certificate(secure, authority, cli, name):
    uri = f"rabbitmq-stream+tls://localhost:{secure.ports['stream+tls']}"
    assert b"certificate" in cli("publish", name, "--uri", uri, stdin=b"a\n", status=1).stderr
    uri += f"?cacertfile={authority.cacertfile}"
    cli("publish", name, "--uri", uri, stdin=b"b\n")
    assert cli("replay", name, "--uri", uri).stdout == b"b\n"


def test_administration_stays_on_tls(secure, authority, cli, name, tmp_path):
    assert "http" in secure.ports  # There is a plain listener too, which no other machine could reach.
    uri = f"rabbitmq-stream+tls://localhost:{secure.ports['stream+tls']}?cacertfile={authority.cacertfile}"
    with Admin(uri) as admin:
        assert admin.url == f"https://localhost:{secure.ports['http+tls']}"
    with Admin(secure.stream_uri) as admin:
        assert admin.url == secure.http_url
    cli("streams", "create", name, "--uri", uri)
    assert name.encode() in cli("ctl", "list_queues", "--uri", uri).stdout
    assert b"Backed up" in cli("backup", tmp_path, "--uri", uri).stderr


@pytest.mark.parametrize(("scheme", "listener"), [("https", "http+tls"), ("rabbitmq-stream+tls", "stream+tls")])
def test_administration_checks_the_authority_and_the_name(secure, authority, scheme, listener):
    def whoami(query):
        with Admin(f"{scheme}://localhost:{secure.ports[listener]}?{query}") as admin:
            return admin.get("whoami")["name"]

    trusted = f"cacertfile={authority.cacertfile}"
    assert whoami(trusted) == whoami("verify=verify_none") == "guest"
    for query, cause in [("", "certificate"), (f"{trusted}&server_name_indication=other.test", "mismatch")]:
        with pytest.raises((AdminError, ClientError), match=f"Cannot trust the broker .*{cause}"):
            whoami(query)


def test_the_command_line_presents_a_certificate(mutual, authority, cli, name):
    certfile, keyfile = authority.issue("billing")
    authority.lock_key(b"sesame", keyfile)
    place = f"localhost:{mutual.ports['stream+tls']}?cacertfile={authority.cacertfile}"
    with_password = f"rabbitmq-stream+tls://billing:secret@{place}"
    assert b"TLS" in cli("publish", name, "--uri", with_password, stdin=b"a", status=1).stderr
    files = f"&certfile={certfile}&keyfile={keyfile}&password=sesame"
    external = f"rabbitmq-stream+tls://{place}{files}&auth_mechanism=external"
    cli("publish", name, "--uri", external, stdin=b"a")
    assert b"takes no certificate as a login" in cli("streams", "list", "--uri", external, status=1).stderr
    assert cli("streams", "list", "--uri", with_password + files).stdout.count(name.encode()) == 1


@pytest.mark.parametrize("listener", SECURE)
def test_only_a_trusted_certificate_and_an_allowed_version_get_in(mutual, authority, listener, tmp_path):
    stranger, too_new = authority.client_context(), authority.client_context("billing")
    stranger.load_cert_chain(*Authority(tmp_path).issue("billing"))
    too_new.minimum_version = ssl.TLSVersion.TLSv1_3
    for context in (authority.client_context(), stranger, too_new):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            handshake(mutual, listener, context)
    assert handshake(mutual, listener, authority.client_context("billing"))


def test_external_login_over_amqp(mutual, authority):
    external = pika.credentials.ExternalCredentials()
    with amqp(mutual, authority.client_context("billing"), credentials=external) as connection:
        assert connection.channel().is_open
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        amqp(mutual, authority.client_context("nobody"), credentials=external)


async def test_external_login_over_the_stream_protocol(mutual, authority, name):
    uri = f"rabbitmq-stream+tls://localhost:{mutual.ports['stream+tls']}?auth_mechanism=external"
    async with connect(uri, ssl_context=authority.client_context("billing")) as client:
        assert await client.create_stream(name)
    with pytest.raises(ClientError):
        async with connect(uri, ssl_context=authority.client_context("nobody")):
            pass


def test_a_renewed_certificate_is_picked_up_and_a_broken_one_is_not(start_broker, tmp_path):
    authority = Authority(tmp_path)
    broker = start_broker(config=LISTENERS + authority.config)

    def serial_numbers():
        return {handshake(broker, listener, authority.client_context())["serialNumber"] for listener in SECURE}

    first = serial_numbers()
    with amqp(broker, authority.client_context()) as connection:
        (tmp_path / "server.pem").write_text("half a renewal")
        eventually(lambda: "The earlier certificate stays in use" in broker.log)
        assert serial_numbers() == first
        authority.issue("server")
        eventually(lambda: serial_numbers().isdisjoint(first))
        assert connection.channel().is_open


def test_revocation_a_locked_key_and_chosen_ciphers(start_broker, tmp_path):
    authority = Authority(tmp_path)
    good, revoked, other_cipher = (authority.client_context(name) for name in ("good", "revoked", "other"))
    other_cipher.set_ciphers("ECDHE-ECDSA-AES256-GCM-SHA384")
    authority.revoke(tmp_path / "revoked.pem")
    authority.lock_key(b"open sesame")
    options = """
        ssl_options.crl_check = peer
        ssl_options.password = open sesame
        ssl_options.ciphers.1 = ECDHE-ECDSA-AES128-GCM-SHA256
    """
    broker = start_broker(config=LISTENERS + authority.config + MUTUAL + options)
    assert handshake(broker, "amqp+tls", good)
    for context in (revoked, other_cipher):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            handshake(broker, "amqp+tls", context)


def test_chosen_suites_of_tls_1_3(start_broker, authority):
    config = f"{LISTENERS}{authority.config}ssl_options.ciphers.1 = TLS_AES_128_GCM_SHA256"
    if not hasattr(ssl.SSLContext, "set_ciphersuites"):
        with pytest.raises(BrokerProcessError, match=r"takes Python 3\.15"):
            start_broker(config=config)
        return
    broker = start_broker(config=config)
    context = authority.client_context()
    assert handshake(broker, "amqp+tls", context)
    context.set_ciphersuites("TLS_AES_256_GCM_SHA384")
    with pytest.raises((ssl.SSLError, ConnectionError)):
        handshake(broker, "amqp+tls", context)


def test_a_key_that_does_not_fit_is_named(authority, cli, tmp_path):
    _, other_key = authority.issue("other")
    (tmp_path / "conf").write_text(f"{LISTENERS}{authority.config}ssl_options.keyfile = {other_key}")
    ports = ["--stream-port=0", "--amqp-port=0", "--http-port=0"]
    refusal = cli("serve", "--temporary", "--config", tmp_path / "conf", *ports, status=1).stderr.decode()
    assert f"with the key {other_key}: key values mismatch." in refusal
