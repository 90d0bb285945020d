"""Runs the examples of each page, from its Markdown. A scenario supplies what it assumes, and checks the result."""

import asyncio
import json
import shutil

import pika
import pytest
import rstream
import trio

from support.certificates import Authority
from support.manual import PAGES
from support.programs import eventually
from support.reader import Reader, runnable
from tailrace import connect, open_broker

SCENARIOS = {}
# One needs etcd and three nodes, and the blocks of the other are diagrams.
NOT_FOLLOWED = {"cluster", "format"}


def scenario(function):
    SCENARIOS[function.__name__] = function
    function.__test__ = False  # pytest would collect `testing`.
    return function


def add_stream(api, name, *bodies):
    api.put(f"streams/%2F/{name}")
    if bodies:
        api.load("%2F", name, *bodies)


def add_queue(api, name, *bodies):
    api.put(f"queues/%2F/{name}")
    if bodies:
        api.load("%2F", name, *bodies)


def comes_to_hold(api, name, *bodies):
    eventually(lambda: any(queue["name"] == name for queue in api.get("queues")))
    eventually(lambda: api.bodies("%2F", name) == list(bodies))


def position(api, stream, group):
    return api.get(f"groups/%2F/{stream}/{group}")["next_offset"]


def consumed(reader, count):
    """Follows a page whose example consumes with pika, and returns the first `count` bodies."""
    channel, bodies = reader.channel(), []

    def handle(channel, method, properties, body):
        bodies.append(body)
        channel.basic_ack(method.delivery_tag)

    reader.follow(channel=channel, pika=pika, body=b"new", handle=handle, on_message=handle)
    eventually(lambda: channel.connection.process_data_events() or len(bodies) == count)
    return bodies


@scenario
def readme(reader):
    assert reader.follow(until="--from 10m") == "two\nthree\n"
    reader.follow()
    assert position(reader.api, "greetings", "billing") == 0
    comes_to_hold(reader.api_there, "greetings", "one", "two", "three")


@scenario
def access(reader):
    reader.follow()
    assert reader.api.get("users/ann/permissions")[0]["configure"] == r"^ann\."
    assert reader.api.get("whoami", user="ann")["tags"] == ["management"]


@scenario
def administration(reader):
    add_stream(reader.api, "orders", "a", "b")
    reader.api.post("groups/%2F/orders/search/reset", {"to": "1", "create": True})
    reader.api.dead_letters("%2F", "jobs", "jobs.parked", "poison")
    add_queue(reader.api, "jobs-copy")
    reader.follow()
    assert position(reader.api, "orders", "search") == 0
    reader.write("line.jsonl", *reader.page.code("json"))
    reader.shell("tailrace queues load jobs-copy line.jsonl")
    assert reader.api.bodies("%2F", "jobs-copy") == ["poison", "hi"]


@scenario
def amqp10(reader):
    reader.follow()
    assert reader.api.bodies("%2F", "jobs") == ["resize"]


@scenario
def backup(reader):
    add_stream(reader.api, "orders", "kept for later")
    reader.follow()
    files = [path for path in (reader.folder / "tailrace-restored").rglob("*") if path.is_file()]
    assert any(b"kept for later" in path.read_bytes() for path in files if path.name != "reserve")


@scenario
def client(reader):
    assert reader.follow() == "0 b'one'\n1 b'two'\n"
    assert position(reader.api, "orders", "billing") == 2


@scenario
def crossing(reader):
    assert consumed(reader, 1) == [b"new"]
    eventually(lambda: position(reader.api, "events", "billing") == 1)


@scenario
def ctl(reader):
    reader.api.put("vhosts/shop")
    reader.api.put("queues/shop/orders")
    assert reader.follow().endswith("orders\t0\t0\n")


@scenario
def definitions(reader):
    reader.write("shop.json", *reader.page.code("json"))
    reader.shell("tailrace ctl import_definitions shop.json")
    assert [binding["routing_key"] for binding in reader.api.get("bindings/shop/e/amq.topic/q/orders")] == ["order.*"]


@scenario
def deployment(reader):
    assert "tailrace" in reader.shell(f"{reader.left.pop().text}\ncomplete -p tailrace")


@scenario
def durability(reader):
    async def fill():
        async with open_broker(reader.folder / "data") as node, connect(node.stream_uri) as client:
            await client.create_stream("orders")
            async with client.producer("orders") as producer:
                await producer.send(b"will be damaged")

    trio.from_thread.run(fill)
    [segment] = (reader.folder / "data").rglob("*.segment")
    segment.write_bytes(segment.read_bytes().replace(b"will be", b"is much"))
    verify = reader.left.pop(0).text
    assert "In stream 'orders' in vhost '/'" in reader.shell(verify, status=1)
    reader.follow()
    reader.shell(verify)


@scenario
def federation(reader):
    reader.api.put("exchanges/%2F/events.user", {"type": "fanout"})
    add_queue(reader.api, "inbox")
    reader.api.post("bindings/%2F/e/events.user/q/inbox")
    reader.follow(until="federation list")
    message = {"routing_key": "", "payload": "hi", "payload_encoding": "string", "properties": {}}
    eventually(lambda: any(binding["source"] == "events.user" for binding in reader.api_there.get("bindings")))
    assert reader.api_there.post("exchanges/%2F/events.user/publish", message)["routed"]
    comes_to_hold(reader.api, "inbox", "hi")
    assert "running" in reader.follow()


@scenario
def groups(reader):
    add_stream(reader.api, "orders", "a", "b")
    reader.follow(until="try:")
    assert (reader.folder / "billed").read_text() == "a\nb\n"
    reader.api.post("groups/%2F/orders/billing/resume")
    reader.api.post("groups/%2F/orders/billing/reset", {"to": "1"})

    offsets = []
    consumer = rstream.Consumer("127.0.0.1", reader.here.stream_port, username="guest", password="guest")
    reader.loop.run(consumer.start())
    names = {"consumer": consumer, "handle": lambda _, context: offsets.append(context.offset)}
    reader.follow(**vars(rstream) | names)
    eventually(lambda: reader.loop.run(asyncio.sleep(0, offsets)))
    reader.loop.run(consumer.close())
    assert offsets == [1]


@scenario
def http_api(reader):
    assert json.loads(reader.follow())["items"] == [{"name": "jobs", "messages": 0}]


@scenario
def messages(reader):
    reader.write("app.log", "started\n")
    reader.follow(until="--name")
    assert reader.api_there.bodies("%2F", "logs") == ["started"]
    reader.follow()
    reader.write("line.jsonl", *reader.page.code("json"))
    reader.shell("tailrace publish logs line.jsonl --format jsonl")
    assert reader.api.bodies("%2F", "logs") == ["started", "started", "hi"]


@scenario
def migrating(reader):
    old = reader.api_there
    add_queue(old, "orders", "waiting")
    history = [str(number) for number in range(500)]
    add_stream(old, "events", *history)
    reader.write("old.json", json.dumps(old.get("definitions")))
    reader.follow(until="groups reset")
    comes_to_hold(reader.api, "orders", "waiting")
    comes_to_hold(reader.api, "events", *history)
    reader.follow()
    assert position(reader.api, "events", "billing") == 412


@scenario
def mirrors(reader):
    add_stream(reader.api_there, "orders", "copied")
    reader.follow(until="mirror list")
    comes_to_hold(reader.api, "orders", "copied")
    reader.follow()
    reader.api.load("%2F", "orders", "written")
    assert reader.api.bodies("%2F", "orders") == ["copied", "written"]


@scenario
def policies(reader):
    add_queue(reader.api, "jobs.small")
    reader.follow()
    assert reader.api.get("queues/%2F/jobs.small")["policy"] == "jobs"


@scenario
def queues(reader):
    add_stream(reader.api, "uploads", "a", "b")
    assert consumed(reader, 2) == [b"a", b"b"]


@scenario
def routing(reader):
    add_queue(reader.api, "orders-a")
    add_queue(reader.api, "orders-b")
    channel = reader.channel()
    reader.follow(channel=channel)
    for customer in range(30):
        channel.basic_publish("orders", "", b"", pika.BasicProperties(headers={"customer": customer}))
    smaller, larger = (queue["messages"] for queue in reader.api.get("queues", sort="name"))
    assert 0 < smaller < larger == 30 - smaller


@scenario
def shovels(reader):
    add_stream(reader.api, "orders", "order")
    add_queue(reader.api_there, "jobs", "job")
    reader.api.put("exchanges/%2F/events", {"type": "topic"})
    reader.follow(until="shovel list")
    comes_to_hold(reader.api_there, "orders", "order")
    comes_to_hold(reader.api, "jobs", "job")
    assert reader.follow().count("running") == 3


@scenario
def streams(reader):
    reader.write("orders.txt", "order\n")
    reader.write("clicks.jsonl", '{"user": {"id": 7}}\n')
    assert reader.follow() == 'order\n{"user": {"id": 7}}\n'


@scenario
def testing(reader):
    assert "1 passed" in reader.follow()


@scenario
def tls(reader):
    add_stream(reader.api, "orders", "sealed")
    assert reader.follow() == "sealed\n"


def scenario_name(page):
    return page.name.lower().replace("-", "_")


def follow(page, *arguments):
    reader = Reader(page, *arguments)
    with reader.exits:
        SCENARIOS[scenario_name(page)](reader)
    assert reader.left == []


def test_every_page_with_examples_has_a_scenario():
    assert {scenario_name(page) for page in PAGES.values() if runnable(page)} - NOT_FOLLOWED <= SCENARIOS.keys()


@pytest.mark.parametrize("page", [p for p in PAGES.values() if scenario_name(p) in SCENARIOS], ids=scenario_name)
async def test_examples(page, tmp_path):
    authority = Authority(tmp_path)
    shutil.copy(authority.cacertfile, tmp_path / "ca.pem")
    config = tmp_path / "tailrace.conf"
    config.write_text(f"{authority.config}stream.listeners.ssl.1 = 127.0.0.1:0\n")
    async with open_broker(tmp_path / "here", config=config) as here, open_broker(tmp_path / "there") as there:
        await trio.to_thread.run_sync(follow, page, tmp_path, here, there)
