import base64
import re
import socket
import ssl

import httpx
import pytest

from support.api import PASSWORD, Api
from support.certificates import Authority
from tailrace.protocol.limits import HTTP_BODY_BYTES_MAX
from tailrace.tools.http.resources import ROUTES
from tailrace.tools.http.routes import PUBLIC

GUARDED = [route for route in ROUTES if route.rule != PUBLIC]
LOGIN = "Authorization: Basic " + base64.b64encode(b"guest:guest").decode()

# Stated here and not read from the routes, so that a route declared with too weak a rule fails.
OPEN_TO_ALL = re.compile(r"GET /(?!api/|metrics)|\w+ /api/session$")
OPEN_TO_MANAGEMENT = re.compile(
    r"\w+ /api/(whoami|overview|exchanges|bindings|queues|streams?|groups|connections|channels|consumers|health|"
    r"aliveness-test|version|session|history|attention|routing)\b|"
    r"GET /api/(cluster-name|vhost-limits|vhosts(/{vhost}(/connections|/channels)?)?$)"
)
CHANGES_NO_OBJECT = re.compile(r"GET (?!.*/messages$)|\w+ /api/((stream/)?connections|session)")


def label(route):
    return f"{route.method} {route.path}"


def status(api, route, vhost, user):
    path = re.sub(r"{(\w+)}", lambda part: vhost if part[1] == "vhost" else "x", route.path)
    auth = (user, PASSWORD) if user else None
    return api.http.request(route.method, api.http.base_url.join(path), auth=auth).status_code


def passed(api, routes, vhost, user):
    assert routes
    return [label(route) for route in routes if status(api, route, vhost, user) != 401]


def test_every_route_needs_a_login_and_a_tag(api, vhost):
    routes = [route for route in ROUTES if not OPEN_TO_ALL.match(label(route))]
    assert passed(api, routes, vhost, None) == []
    assert passed(api, routes, vhost, api.add_user(vhost, "", vhost)) == []


def test_management_alone_administers_nothing(api, vhost):
    routes = [route for route in GUARDED if not OPEN_TO_MANAGEMENT.match(label(route))]
    assert passed(api, routes, vhost, api.add_user(vhost, "management", vhost)) == []


def test_only_administrators_reach_users_and_limits(api, vhost):
    theirs = re.compile(
        r".*(users|permissions|user-limits|global-param|definitions|backup)|"
        r"(PUT|POST|DELETE) /api/(vhost|operator|cluster|node)"
    )
    routes = [route for route in GUARDED if theirs.match(label(route))]
    assert passed(api, routes, vhost, api.add_user(vhost, "policymaker,monitoring", vhost)) == []


def test_no_route_leads_into_another_virtual_host(api, vhost):
    user = api.add_user(vhost, "policymaker", "/")
    routes = [route for route in GUARDED if "{vhost}" in route.path]
    assert passed(api, routes, vhost, user) == []
    assert passed(api, routes, "missing", user) == []


def test_every_change_needs_a_permission(api, vhost):
    routes = [route for route in GUARDED if not CHANGES_NO_OBJECT.match(label(route))]
    assert passed(api, routes, vhost, api.add_user(vhost, "monitoring", vhost, "", "", "")) == []


def test_listings_hold_only_what_the_user_may_see(api, vhost):
    api.put(f"streams/{vhost}/s")
    api.put(f"policies/{vhost}/p", {"pattern": "", "definition": {"max-length": 1}})
    api.put(f"vhost-limits/{vhost}/max-queues", {"value": 9})
    outsider = api.add_user(f"{vhost}-out", "policymaker", "/")
    for route in GUARDED:
        if route.method == "GET" and "{" not in route.path:
            response = api.http.get(api.http.base_url.join(route.path), auth=(outsider, PASSWORD))
            assert f'"{vhost}"' not in response.text, route.path
    watcher = api.add_user(f"{vhost}-watch", "monitoring")
    assert vhost in {stream["vhost"] for stream in api.get("streams", user=watcher)}


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"origin": "http://evil.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
        ({"host": "evil.example"}, 403),
        ({"host": "127.0.0.1.evil.example:80"}, 403),
        ({"host": "[::1]:1", "origin": "http://[::1]:1"}, 200),
        ({"host": "LOCALHOST", "sec-fetch-site": "same-origin"}, 200),
    ],
)
def test_other_sites_are_refused(api, headers, expected):
    assert api.http.get("whoami", headers=headers).status_code == expected


def exchange(broker, text):
    with socket.create_connection((broker.host, broker.http_port)) as raw:
        raw.sendall(text.encode("latin-1"))
        return raw.recv(4096)


def test_bad_requests_harm_only_themselves(api, broker, vhost):
    head = f"PUT /api/exchanges/{vhost}/x HTTP/1.1\r\nHost: localhost\r\n{LOGIN}\r\n"
    assert b" 413 " in exchange(broker, f"{head}Content-Length: {HTTP_BODY_BYTES_MAX + 1}\r\n\r\n")
    assert b" 400 " in exchange(broker, "\x16\x03\x01 nonsense\r\n\r\n")
    assert b" 400 " in exchange(broker, "GET /api/%ff HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert b" 401 " in exchange(
        broker, "GET /api/whoami HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic \xff\r\n\r\n"
    )
    deep = b'{"arguments":' + b'{"a":' * 50_000 + b"1" + b"}" * 50_001
    for body in [b"{", b"[]", b'{"type": 1}', b'{"type": "\xff"}', b'{"arguments": {"a": 99999999999999999999}}', deep]:
        assert api.http.put(f"exchanges/{vhost}/x", content=body).status_code == 400, body[:40]
    assert api.http.put(f"exchanges/{vhost}/x", content=b'\xef\xbb\xbf{"durable": "false"}\r\n').status_code == 201
    assert api.http.patch("whoami").headers["allow"] == "GET"


def test_https_allowed_hosts_and_stopping_with_a_stalled_client(start_broker, tmp_path, cli):
    authority = Authority(tmp_path)
    config = "management.tcp.port = 0\nmanagement.ssl.port = 0\nmanagement.allowed_hosts = mq.example\n"
    broker = start_broker(config=authority.config + config)
    url = f"https://localhost:{broker.ports['http+tls']}"
    with httpx.Client(verify=ssl.create_default_context(cafile=authority.cacertfile), trust_env=False) as client:
        assert client.get(f"{url}/api/whoami", auth=("guest", "guest"), headers={"host": "mq.example"}).is_success
    cli("streams", "create", "s", "--uri", f"{url}?cacertfile={authority.cacertfile}")
    assert b"certificate" in cli("streams", "list", "--uri", url, status=1).stderr
    with Api(broker) as api, socket.socket() as stalled:
        for number in range(20):
            api.put(f"global-parameters/{number}", {"value": "x" * 1_000_000})
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect((broker.host, broker.http_port))
        stalled.sendall(f"GET /api/global-parameters HTTP/1.1\r\nHost: localhost\r\n{LOGIN}\r\n\r\n".encode())
        assert stalled.recv(12) == b"HTTP/1.1 200"
        assert api.get("streams/%2F/s")["messages"] == 0
        broker.stop()


def test_a_refused_request_does_not_stay_stuck_on_its_unread_body(broker):
    with socket.create_connection((broker.host, broker.http_port), timeout=20) as raw:
        head = b"PUT /api/vhosts/x HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n"
        head += b"Authorization: Basic YTpi\r\n\r\n"  # A wrong password takes long enough for the body to pile up.
        raw.sendall(head + b"1\r\nx\r\n" * 100)
        with raw.makefile("rb") as reply:
            assert reply.read().startswith(b"HTTP/1.1 401")  # Reading ends only when the broker closes.


def test_one_connection_takes_pipelined_requests_head_and_expect(broker, vhost):
    common = f"HTTP/1.1\r\nHost: localhost\r\n{LOGIN}\r\n"
    with socket.create_connection((broker.host, broker.http_port), timeout=20) as raw, raw.makefile("rb") as reply:
        raw.sendall(f"PUT /api/exchanges/{vhost}/x {common}Expect: 100-continue\r\nContent-Length: 2\r\n\r\n".encode())
        assert reply.readline().startswith(b"HTTP/1.1 100")
        listing = f"/api/exchanges/{vhost}?name=x&columns=name {common}"
        raw.sendall(f"{{}}HEAD {listing}\r\nGET {listing}\r\nGET {listing}Connection: close\r\n\r\n".encode())
        text = reply.read()
    assert re.findall(rb"HTTP/1.1 (\d+)", text) == [b"201", b"200", b"200", b"200"]
    assert text.count(b'[{"name":"x"}') == 2
    assert b" 400 " in exchange(broker, f"PUT /api/exchanges/{vhost}/y {common}Transfer-Encoding: chunked\r\n\r\n?\r\n")
