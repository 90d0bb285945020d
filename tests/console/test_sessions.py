import httpx
import pytest

from support.api import PASSWORD, Api
from tailrace.protocol.limits import HTTP_SESSIONS_PER_USER_MAX
from tailrace.streams.access import Peer


@pytest.fixture
def http(broker):
    with httpx.Client(base_url=f"{broker.http_url}/api/", trust_env=False, verify=False) as client:
        yield client


def log_in(http, user, password=PASSWORD, **headers):
    return http.post("session", json={"username": user, "password": password}, headers=headers)


def test_a_cookie_stands_in_for_the_password_until_logout(http, api, name):
    cookie = log_in(http, api.add_user(name)).headers["set-cookie"]
    assert {"HttpOnly", "SameSite=strict"} <= set(cookie.split("; "))
    assert http.get("whoami").json()["name"] == name
    assert http.get("users").status_code == 401
    assert http.get("whoami", headers={"sec-fetch-site": "same-site"}).status_code == 403
    http.delete("session")
    refused = http.get("whoami", headers={"cookie": cookie.partition(";")[0], "x-requested-with": "test"})
    assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Cookie")


def test_who_gets_no_cookie(http, api, name):
    assert log_in(http, api.add_user(name, "")).status_code == 401
    assert log_in(http, api.add_user(name), "wrong").status_code == 401
    assert log_in(http, name, origin="http://other.example").status_code == 403
    assert not http.cookies


def test_behind_an_https_proxy_the_cookie_is_secure(http):
    reply = log_in(http, "guest", "guest", origin="https://mq.example", **{"sec-fetch-site": "same-origin"})
    assert "Secure" in reply.headers["set-cookie"].split("; ")


@pytest.mark.parametrize("change", [{"password_hash": ""}, {"tags": ""}, None])
def test_a_session_ends_with_the_password_the_tag_or_the_user(http, api, name, change):
    log_in(http, api.add_user(name)).raise_for_status()
    api.call("PUT" if change else "DELETE", f"users/{name}", change)
    assert http.get("whoami").status_code == 401


def test_a_deleted_users_session_is_not_a_namesakes_after_a_restart(own_broker):
    with Api(own_broker) as api:
        login = {"username": api.add_user("anna"), "password": PASSWORD}
        cookie = api.http.post("session", json=login).headers["set-cookie"].partition(";")[0]
        api.delete("users/anna")
        api.add_user("anna", "administrator")
        own_broker.restart()
        assert api.http.get("whoami", auth=None, headers={"cookie": cookie}).status_code == 401


async def test_sessions_are_limited_in_number_time_and_place(node):
    sessions, guest, here = node.http.sessions, node.broker.access.accounts.get("guest"), Peer("127.0.0.1")
    oldest, second, *_ = [sessions.begin(guest) for _ in range(HTTP_SESSIONS_PER_USER_MAX + 1)]
    assert (sessions.find(oldest, here), sessions.find(second, here)) == (None, guest)
    assert sessions.find(second, Peer("192.0.2.1")) is None
    later = node.broker.commits.clock() + node.broker.settings.http_session_seconds * 1000
    node.broker.commits.clock = lambda: later
    assert sessions.find(second, here) is None
