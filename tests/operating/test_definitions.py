import codecs
import copy
import json
import stat
from pathlib import Path

import httpx
import pika
import pytest

from support.api import Api
from tailrace.streams.access.passwords import make_hash
from tailrace.tools.addresses import Addresses
from tailrace.tools.process import BrokerProcessError

SAMPLE = Path(__file__).with_name("definitions.json")
EVERY_KIND = json.loads(SAMPLE.read_bytes())
CAFE = "caf%C3%A9"
USERS = [user["name"] for user in EVERY_KIND["users"]]


def ours(definitions):
    """The entries that come from the sample, in one order."""
    wanted = {"café", "region", *USERS}
    return {
        section: sorted(
            (entry for entry in definitions[section] if entry.get("vhost", entry.get("name")) in wanted),
            key=lambda entry: json.dumps(entry, sort_keys=True),
        )
        for section in EVERY_KIND
    }


def forget(api):
    for path in (f"vhosts/{CAFE}", "global-parameters/region", *(f"users/{user}" for user in USERS)):
        api.http.delete(path)


def log_in(server, user, password):
    pika.BlockingConnection(pika.URLParameters(Addresses(server.ports, user, password, "café").amqp_uri)).close()


@pytest.fixture
def api(api):
    yield api
    forget(api)


def post(api, data, path="definitions"):
    return api.http.post(path, content=data if isinstance(data, bytes) else json.dumps(data), params={"notices": True})


def test_round_trip_through_rabbitmq(broker, rabbitmq, api, stack, name):
    peer = stack.enter_context(Api(rabbitmq))
    stack.callback(forget, peer)
    peer.post("definitions", EVERY_KIND)
    original = ours(peer.get("definitions"))
    assert all(original.values())

    heading = {"rabbit_version": peer.get("overview")["rabbitmq_version"]}
    assert post(api, heading | original).json() == {"notices": []}
    log_in(broker, "zoë", "pässwörd")
    log_in(broker, "legacy", "old secret")
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        log_in(broker, "zoë", "password")

    forget(peer)
    exported = api.get("definitions")
    peer.post("definitions", {key: value for key, value in exported.items() if key not in EVERY_KIND} | ours(exported))
    assert ours(peer.get("definitions")) == original
    log_in(rabbitmq, "zoë", "pässwörd")

    # RabbitMQ cannot export one virtual host whose name has an accent.
    there = stack.enter_context(peer.vhost(name))
    peer.post(f"definitions/{there}", api.get(f"definitions/{CAFE}"))
    one = peer.get(f"definitions/{there}")
    api.delete(f"vhosts/{CAFE}")
    api.put(f"vhosts/{CAFE}")
    assert post(api, one, f"definitions/{CAFE}").json() == {"notices": []}
    again = ours(api.get("definitions"))
    for section in ("queues", "exchanges", "bindings", "policies", "parameters"):
        assert again[section] == ours(exported)[section]


def test_our_own_hashes_travel_under_our_own_key(broker, api, ctl, tmp_path):
    ctl(broker, "import_definitions", SAMPLE)
    api.put(f"streams/{CAFE}/history/retention", {"max_bytes": 10**9})
    file = tmp_path / "exported.json"
    assert "cannot check the password of" in ctl(broker, "export_definitions", file).stderr
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    exported = ours(json.loads(file.read_bytes()))
    [user] = [user for user in exported["users"] if user["name"] == "zoë"]
    assert (user["password_hash"], len(user["tailrace_password_hash"])) == ("", 108)
    forget(api)
    ctl(broker, "import_definitions", stdin=json.dumps(exported))
    log_in(broker, "zoë", "pässwörd")
    assert ours(api.get("definitions")) == exported
    [history] = [queue for queue in exported["queues"] if queue["name"] == "history"]
    assert history["tailrace_retention"]["max_bytes"] == 10**9


QUICK = copy.deepcopy(EVERY_KIND)
QUICK["users"][0] = {"name": "zoë", "password_hash": "", "tags": "management"}
BAD_ENTRIES = [
    ("users", {"name": "u", "password_hash": "!"}, "not base64"),
    ("users", {"name": "u", "password": "p", "password_hash": "AAAA"}, "not both"),
    ("users", {"name": "u", "limits": {"max-anything": 1}}, "is not a limit"),
    ("users", {"name": "\ud800"}, "not Unicode"),
    ("vhosts", {"name": ""}, "1 to 255 bytes"),
    ("permissions", {"user": "nobody", "configure": "", "write": "", "read": ""}, "no user 'nobody'"),
    ("permissions", {"user": "zoë", "configure": "(", "write": "", "read": ""}, "("),
    ("topic_permissions", {"user": "zoë", "exchange": "x", "write": ""}, "`read`"),
    ("global_parameters", {"name": "empty", "value": None}, "needs a value"),
    ("parameters", {"component": "mqtt", "name": "p", "value": 1}, "component mqtt not found"),
    ("parameters", {"component": "shovel", "name": "p", "value": {}}, "src-uri"),
    ("parameters", {"component": "operator_policy", "name": "p", "value": {"pattern": ""}}, "`definition`"),
    ("policies", {"name": "p", "pattern": "", "definition": {"max-length": "many"}}, "max-length"),
    ("queues", {"name": "q", "arguments": {"x-message-ttl": -1}}, "x-message-ttl"),
    ("queues", {"name": "q", "arguments": {"x-anything": 2**70}}, ""),
    ("queues", {"name": "q", "arguments": {"x-source-stream": "missing"}}, "no stream 'missing'"),
    ("queues", {"name": "q", "vhost": "missing"}, "vhost missing not found"),
    ("exchanges", {"name": "x", "type": "x-unknown"}, "unknown exchange type"),
    ("bindings", {"source": "events", "destination": "missing", "destination_type": "queue"}, "no queue 'missing'"),
    ("bindings", {"source": "spread", "destination": "orders", "destination_type": "queue"}, "must be an integer"),
]


def test_a_bad_entry_is_named_and_nothing_is_imported(own_broker, stack):
    api = stack.enter_context(Api(own_broker))
    # What is there already must come through every refusal unchanged, the auto-delete exchange included.
    present = {"vhosts": [{"name": "café", "limits": {"max-queues": 1}}], "exchanges": QUICK["exchanges"][2:3]}
    for earlier in ({}, present):
        assert post(api, earlier).is_success
        before = api.get("definitions")
        for section, entry, cause in BAD_ENTRIES:
            entry = entry if section in ("users", "vhosts", "global_parameters") else {"vhost": "café", **entry}
            response = post(api, {**QUICK, section: [*QUICK[section], entry]})
            assert response.status_code == 400, entry
            reason = response.json()["reason"]
            assert reason.startswith(f"{section}[{len(QUICK[section])}] (")
            assert cause in reason
            assert api.get("definitions") == before, entry
    own_broker.kill_and_restart()
    assert api.get("definitions") == before


def test_a_link_that_closes_a_circle_within_the_file_is_left_out(api):
    ends = {"src-uri": "amqp:///caf%C3%A9", "dest-uri": "amqp:///caf%C3%A9"}
    shovels = [
        {"vhost": "café", "component": "shovel", "name": one, "value": ends | {"src-queue": one, "dest-queue": other}}
        for one, other in ("ab", "ba")
    ]
    policy = {"vhost": "café", "name": "p", "pattern": "", "definition": {"max-length": 1}}
    [notice] = post(api, {"vhosts": [{"name": "café"}], "parameters": shovels, "policies": [policy]}).json()["notices"]
    assert "would feed itself" in notice
    assert [each["name"] for each in api.get(f"parameters/shovel/{CAFE}") + api.get(f"policies/{CAFE}")] == ["a", "p"]


def test_an_export_of_release_3(broker, api):
    old = {
        "rabbit_version": "3.5.7",
        "users": [
            {
                "name": "legacy",
                "password_hash": make_hash(b"old", "rabbit_password_hashing_md5").text,
                "tags": "monitoring, management",
            }
        ],
        "vhosts": [{"name": "café", "limits": [["max-queues", 9]], "metadata": []}],
        "permissions": [{"user": "legacy", "vhost": "café", "configure": "", "write": "", "read": ""}],
        "global_parameters": [{"name": "cluster_name", "value": "rabbit@old"}],
        "policies": [
            {"vhost": "café", "name": "ha", "pattern": "", "definition": {"ha-mode": "all", "expires": 10**8}}
        ],
        "queues": [
            {"vhost": "café", "name": "lazy", "arguments": {"x-queue-mode": "lazy"}, "type": "classic", "node": "a"},
            {"vhost": "café", "name": "safe", "arguments": [], "type": "rabbit_quorum_queue"},
            {"vhost": "café", "name": "amq.gen-1", "durable": False, "auto_delete": True},
        ],
        "exchanges": [{"vhost": "café", "name": "amq.rabbitmq.trace", "type": "topic", "internal": True}],
        "bindings": [{"vhost": "café", "source": "amq.topic", "destination": "amq.gen-1", "destination_type": "queue"}],
    }
    notices = post(api, old).json()["notices"]
    places = ["global_parameters[0]", "queues[0]", "queues[2]", "bindings[0]", "policies[0]"]
    assert [notice.split()[0] for notice in notices] == places
    assert "ha-mode has no effect" in notices[-1]
    log_in(broker, "legacy", "old")
    assert api.get("users/legacy")["tags"] == ["monitoring", "management"]
    assert api.get("cluster-name")["name"] != "rabbit@old"
    assert api.get(f"vhost-limits/{CAFE}")[0]["value"] == {"max-queues": 9}
    queues = [(queue["name"], queue["type"], queue["policy"]) for queue in api.get(f"queues/{CAFE}")]
    assert queues == [("lazy", "classic", "ha"), ("safe", "quorum", "ha")]

    old["queues"][1]["type"] = "classic"
    assert any("stays as it is" in notice for notice in post(api, old).json()["notices"])
    assert api.get(f"queues/{CAFE}/safe")["type"] == "quorum"


def test_files_as_people_save_them(api):
    text = json.dumps(QUICK, indent=2, ensure_ascii=False)
    assert post(api, text.encode()).is_success
    clean = ours(api.get("definitions"))
    windows = "\r\n \r\n" + text.replace("\n", " \r\n\r\n") + "\r\n\t"
    for data in (codecs.BOM_UTF8 + windows.encode(), windows.encode("utf-16"), json.dumps(QUICK).encode()):
        forget(api)
        assert post(api, data).is_success
        assert ours(api.get("definitions")) == clean
    for data, cause in [
        (text.encode("cp1252"), "Save the file as UTF-8"),
        (b'{\n"queues": [],\n}', "line "),
        (b"", "not JSON"),
        (b'{"queues": [], "queues": [1]}', "twice"),
        (b'{"queue": []}', "lists such as"),
        (b'{"queues": [{"name": "q"}]}', "into one virtual host"),
        (b"[" * 100_000, "too deeply"),
    ]:
        assert cause in post(api, data).json()["reason"]


def test_loading_at_the_start(start_broker, tmp_path):
    (tmp_path / "2-queues.json").write_text(json.dumps({"queues": QUICK["queues"]}))
    admin = {"name": "admin", "password": "pw", "tags": ["administrator"]}
    (tmp_path / "1-rest.json").write_text(json.dumps({"users": [admin], "vhosts": QUICK["vhosts"]}))
    server = start_broker(config=f"load_definitions = {tmp_path}\ndefinitions.skip_if_unchanged = true")
    with httpx.Client(base_url=f"{server.http_url}/api/", auth=("admin", "pw"), trust_env=False) as http:
        assert [user["name"] for user in http.get("users").json()] == ["admin"]
        assert [vhost["name"] for vhost in http.get("vhosts").json()] == ["café"]
        assert len(http.get("queues").json()) == 4
        http.delete(f"vhosts/{CAFE}")
        server.restart()
        assert http.get("vhosts").json() == []
    server.stop()
    (tmp_path / "3-bad.json").write_text('{"queues": [{"vhost": "nowhere", "name": "q"}]}')
    with pytest.raises(BrokerProcessError, match=r"3-bad.json: queues\[0\].*vhost nowhere not found"):
        server.start()
