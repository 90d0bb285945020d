"""Keys of rabbitmq.conf that shape the HTTP listeners and limit the whole node."""

import httpx
import pika
import pytest

from support.api import Api
from support.programs import eventually
from support.servers import BrokerProcess

CONFIG = """
management.path_prefix = /mq/east/
management.hsts.policy = max-age=31536000; includeSubDomains
management.login_session_timeout = 15
prometheus.tcp.port = 0
prometheus.path = /stats
connection_max = 2
vhost_max = 2
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with BrokerProcess(tmp_path_factory.mktemp("broker"), config=CONFIG) as process:
        yield process


def test_paths_headers_and_sessions(server, ctl):
    with httpx.Client(base_url=server.http_url, trust_env=False) as http:
        assert http.get("/mq/east").headers["location"] == "/mq/east/"
        assert http.get("/mq/east/api/whoami").status_code == 401
        login = http.post("/mq/east/api/session", json={"username": "guest", "password": "guest"})
        assert "Max-Age=900;" in login.headers["set-cookie"]
        reply = http.get("/mq/east/api/operator-policies/%2F")
        assert (reply.json(), reply.headers["strict-transport-security"]) == ([], "max-age=31536000; includeSubDomains")
        metrics = f"http://127.0.0.1:{server.ports['prometheus']}"
        assert "rabbitmq_queues " in http.get(f"{metrics}/stats/per-object").text
        assert http.get(f"{metrics}/metrics").status_code == 404
    assert "Ping succeeded" in ctl(server, "ping").stdout


def test_the_limit_on_connections_covers_every_protocol(server, amqp, cli):
    first, _ = amqp(server), amqp(server)
    with pytest.raises(pika.exceptions.ProbableAccessDeniedError, match=r"connection limit \(2\)"):
        amqp(server)
    cli("publish", "s", "--uri", server.stream_uri, stdin=b"a", status=1)
    with Api(server) as api:
        api.get("health/checks/below-node-connection-limit", status=503)
        first.close()
        eventually(lambda: api.http.get("health/checks/below-node-connection-limit").is_success)
        [node] = api.get("nodes")
        assert node["sockets_used"] < node["fd_used"] < node["fd_total"]
        assert api.get("version") == node["rabbitmq_version"]
    assert amqp(server).channel.is_open


def test_the_limit_on_virtual_hosts_holds_for_an_import(server):
    with Api(server) as api:
        refusal = api.post("definitions", {"vhosts": [{"name": "a"}, {"name": "b"}]}, status=400)
        assert "vhost limit of 2" in refusal["reason"]
        api.put("vhosts/b", status=201)
        api.put("vhosts/b", status=204)
        api.put("vhosts/a", status=400)
