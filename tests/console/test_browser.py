"""The console, used as a person would use it. The fixtures are the module's, since an open browser bars async tests."""

import base64
import json
from urllib.parse import quote

import pika
import pytest
import trio
from playwright.sync_api import expect

import tailrace
from support.amqp10 import Peer
from support.api import PASSWORD, Api
from support.browser import VIEWS, Console, chromium
from support.cluster import Cluster, etcd_server
from support.programs import eventually

MARKUP = "<img src=x onerror=alert(1)>&amp;?#%2F"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def shared_console(browser, broker):
    with browser.new_context(reduced_motion="reduce") as context:
        console = Console(context.new_page(), broker)
        console.take_session()
        yield console


@pytest.fixture
def console(shared_console):
    """A page that is logged in as guest."""
    yield shared_console
    shared_console.page.evaluate("document.querySelectorAll('dialog, .toast').forEach((each) => each.remove())")
    shared_console.open("nowhere", "Not found")
    faults, shared_console.faults = shared_console.faults, []
    assert faults == []


@pytest.fixture
def visit(browser):
    """`visit(server)` gives a page with no session."""
    with browser.new_context() as context:
        consoles = []
        yield lambda server: consoles.append(Console(context.new_page(), server)) or consoles[-1]
        assert [fault for console in consoles for fault in console.faults] == []


def test_logging_in_and_out_and_what_a_tag_hides(visit, broker, api, vhost):
    user = api.add_user(vhost, "management", vhost)
    console = visit(broker)
    page = console.page
    console.open("queues", "Tailrace")
    console.log_in(user, "wrong")
    expect(page.get_by_role("alert")).to_have_text("Login failed")
    console.log_in(user, PASSWORD)
    console.shows("Queues")

    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    assert page.evaluate("[document.cookie, localStorage.length, sessionStorage.length]") == ["", 0, 0]
    expect(page.locator("[type=password]")).to_have_count(0)

    hidden = set(VIEWS.values()) - set(page.locator("nav a").all_inner_texts())
    assert hidden == {"Links", "Users", "Policies", "Definitions", "Cluster"}
    console.open("users", "Not allowed")
    console.open("queues/%2F/any", "Not allowed")
    console.open("", "Overview")
    assert page.locator("main h2").all_inner_texts() == ["Messages", "Backlog"]
    console.press("Log out")
    console.shows("Tailrace")
    assert page.context.cookies() == []


def test_finding_a_lagging_group_and_resetting_it(console, broker, api, vhost):
    api.put(f"streams/{vhost}/orders")
    api.load(vhost, "orders", *map(str, range(100)))

    async def store():
        async with tailrace.connect(f"rabbitmq-stream://127.0.0.1:{broker.ports['stream']}/{vhost}") as client:
            await client.store_offset("orders", "billing", 99)
            await client.store_offset("orders", "search", 24)

    trio.run(store)
    eventually(lambda: [group["members"] for group in api.get(f"groups/{vhost}")] == [0, 0])
    console.open(f"groups?vhost={vhost}", "Groups")
    worst = console.page.locator("tbody tr").first
    expect(worst).to_contain_text("search")
    worst.get_by_role("link", name="orders").click()
    console.shows("orders")
    expect(console.row("search").locator(".marker")).to_have_attribute("style", "left: 25%;")
    expect(console.row("billing")).to_contain_text("caught up")

    console.press("Reset", console.row("search"))
    console.submit("Reset", {"New position": "90"}, says="75 messages unread")
    expect(console.row("search").locator(".marker")).to_have_text("90")
    console.press("Delete", console.row("billing"))
    console.submit("Delete", says="offset 100, is lost")
    assert [(group["name"], group["lag"]) for group in api.get(f"groups/{vhost}")] == [("search", 10)]


def test_pausing_and_deleting_a_queue_from_the_timeline(console, api, vhost):
    api.put(f"streams/{vhost}/orders")
    api.put(f"queues/{vhost}/work", {"arguments": {"x-source-stream": "orders"}})
    console.open(f"streams/{vhost}/orders", "orders")
    console.press("Pause")
    expect(console.row("work")).to_contain_text("paused")
    assert api.get(f"groups/{vhost}/orders/work")["paused"]
    console.press("Delete", console.row("work"))
    console.submit("Delete", says="The stream keeps its messages")
    api.get(f"queues/{vhost}/work", status=404)


@pytest.mark.parametrize("kind", ["classic", "stream"])
def test_browsing_takes_nothing_and_follows_what_is_published(console, api, vhost, kind):
    api.put(f"queues/{vhost}/q", {"arguments": {"x-queue-type": kind}})
    as_json = {"body": '{"id":12345678901234567890,"tags":[]}', "properties": {"content_type": "application/json"}}
    api.load(vhost, "q", as_json, {"body_base64": base64.b64encode(b"\xff\x00A").decode()}, *map(str, range(2, 60)))
    console.open(f"messages/{vhost}/q", "Messages in q")
    page = console.page
    messages, first = page.locator(".message"), page.locator(".excerpt").first
    messages.first.click()
    assert messages.first.locator("pre").inner_text() == '{\n  "id": 12345678901234567890,\n  "tags": []\n}'
    expect(messages.first).to_contain_text("content_type application/json")
    expect(messages.nth(1).locator("pre")).to_have_text("00000000 ff 00 41 ..A")

    page.get_by_role("link", name="Later").click()
    expect(first).to_have_text("25")
    page.get_by_label("Position").fill("57")
    console.press("Go")
    expect(page.locator(".excerpt")).to_have_text(["57", "58", "59"])
    page.get_by_label("Position").fill("2999-01-01 10:00")
    console.press("Go")
    expect(page.get_by_text("No messages from here on.")).to_be_visible()

    page.get_by_role("link", name="Follow live").click()
    expect(first).to_have_text("59")
    console.press("Publish")
    console.submit("Publish", {"Body": "a test"})
    expect(first).to_have_text("a test")
    assert api.get(f"queues/{vhost}/q")["messages_ready"] == 61


def test_sending_dead_letters_back_from_the_overview(console, api, vhost):
    api.dead_letters(vhost, "jobs", "jobs.parked", "one", "two", "three")
    console.open(f"?vhost={vhost}", "Overview")
    expect(console.page.locator("canvas")).to_have_count(5)
    attention = console.card("Needs attention")
    expect(attention).to_contain_text("3 messages are parked in 'jobs.parked'")
    attention.get_by_role("link", name="Browse").click()
    second = console.page.locator(".message").nth(1)
    second.click()
    console.press("Send back", second)
    console.submit("Send back", says="back to jobs?")
    assert (api.bodies(vhost, "jobs"), api.bodies(vhost, "jobs.parked")) == (["two"], ["one", "three"])
    console.press("Send all back")
    console.submit("Send back")
    assert (api.bodies(vhost, "jobs"), api.bodies(vhost, "jobs.parked")) == (["two", "one", "three"], [])


def test_adding_editing_and_deleting_a_shovel(console, api, vhost):
    api.put(f"streams/{vhost}/orders")
    api.load(vhost, "orders", "a", "b")
    console.open(f"links?vhost={vhost}", "Links")
    console.press("Add a shovel")
    console.submit("Add", {"Name": "mover", "Source name": "orders", "Destination name": "copy"})
    expect(console.row("mover")).to_contain_text("running")
    eventually(lambda: api.bodies(vhost, "copy") == ["a", "b"])
    console.press("Pause")
    expect(console.page.get_by_role("button", name="Resume")).to_be_focused()
    console.page.get_by_role("button", name="Edit").focus()
    api.post(f"shovels/vhost/{vhost}/mover/resume")
    console.page.evaluate("dispatchEvent(new Event('refresh'))")
    expect(console.page.get_by_role("button", name="Restart")).to_be_visible()
    console.page.keyboard.press("Enter")  # The row has gained a button, and the focus is still on Edit.
    value = api.get(f"parameters/shovel/{vhost}/mover")["value"]
    console.submit("Save", {"Settings": json.dumps(value | {"rate": 50})})
    assert api.get(f"shovels/vhost/{vhost}/mover")["rate"] == 50
    console.press("Delete")
    console.submit("Delete", says="Its position is lost")
    expect(console.card("Shovels")).to_contain_text("No shovels.")


def test_markup_stays_text(console, api, vhost):
    name, page = quote(MARKUP, safe=""), console.page
    api.put(f"queues/{vhost}/{name}", {"arguments": {MARKUP: MARKUP}})
    api.post(f"bindings/{vhost}/e/amq.direct/q/{name}", {"routing_key": MARKUP})
    api.load(vhost, MARKUP, {"body": "<script>alert(1)</script>", "headers": {"<b>": "<i>x</i>"}})
    console.open(f"routing?vhost={vhost}", "Routing")
    expect(page.locator(".node.queue title")).to_have_text(MARKUP)
    console.open(f"queues?vhost={vhost}", "Queues")
    page.get_by_role("link", name=MARKUP).click()
    console.shows(MARKUP)
    expect(console.card("Details")).to_contain_text(f"{MARKUP} {MARKUP}")
    page.get_by_role("link", name="Browse").click()
    expect(page.locator("pre")).to_have_text("<script>alert(1)</script>")
    expect(page.locator(".pair", has_text="<b>")).to_have_text("<b> <i>x</i>")
    expect(page.locator("main :is(img, script, b, i)")).to_have_count(0)

    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<p>'")
    eventually(lambda: page.title() and console.faults)
    console.faults.clear()


def test_building_a_route_and_trying_a_key(console, api, vhost):
    page = console.page
    console.open(f"queues?vhost={vhost}", "Queues")
    console.press("Add a queue")
    console.fill("Add", {"Name": "paid", "Arguments": '{"x-message-ttl": "soon"}'})
    expect(page.locator("dialog .problem")).to_contain_text("x-message-ttl")
    console.submit("Add", {"Arguments": ""})
    console.shows("paid")
    console.open(f"exchanges?vhost={vhost}", "Exchanges")
    console.press("Add an exchange")
    console.submit("Add", {"Name": "shop", "Type": "topic"})
    console.press("Add a binding", console.card("Bound to"))
    console.submit("Bind", {"Named": "paid", "Routing key": "*.paid"})

    page.get_by_role("link", name="Try a routing key").click()
    expect(page.locator(".verdict")).to_have_text("It would reach no queue or stream.")
    page.get_by_role("searchbox", name="Routing key").fill("eu.paid")
    expect(page.locator(".verdict")).to_have_text("It would reach paid")
    expect(page.locator(".edge.taken text")).to_have_text("*.paid")
    console.open(f"routing?vhost={vhost}&routing_key=paid", "Routing")  # The first exchange in the picture is meant.
    expect(page.locator(".verdict")).to_have_text("It would reach no queue or stream.")
    assert api.bodies(vhost, "paid") == []

    api.load(vhost, "paid", "a", "b")
    console.open(f"queues/{vhost}/paid", "paid")
    console.press("Delete")
    console.submit("Delete", says="Its 2 messages and its bindings will be lost")
    api.get(f"queues/{vhost}/paid", status=404)


def test_administering_a_virtual_host_a_user_a_policy_and_definitions(console, api, name):
    page = console.page
    console.open("vhosts", "Virtual hosts")
    console.press("Add a virtual host")
    console.submit("Save", {"Name": name})
    console.shows(name)
    console.open("users", "Users")
    console.press("Add a user")
    console.fill("Add", {"Name": "guest"})
    expect(page.locator("dialog .problem")).to_contain_text("already")
    console.submit("Add", {"Name": name, "Password": PASSWORD, "Tags": "management"})
    console.press("Set", console.card("Permissions"))
    console.submit("Save", {"Virtual host": name, "Configure": "^mine"})
    api.put(f"queues/{name}/mine", user=name)
    api.put(f"queues/{name}/other", user=name, status=401)
    console.press("Delete")
    console.submit("Delete", says="permissions and limits are lost")
    api.get(f"users/{name}", status=404)

    console.open(f"policies?vhost={name}", "Policies")
    console.press("Add a policy", console.card("User policies"))
    console.submit("Save", {"Name": "short", "Pattern": "^mine", "Definition": '{"max-length": 5}'})
    console.open(f"definitions?vhost={name}", "Definitions")
    with page.expect_download() as download:
        console.press("Download")
    saved = download.value.path()
    api.delete(f"policies/{name}/short")
    console.press("Import a file")
    page.get_by_label("File").set_input_files(saved)
    console.submit("Import")
    assert api.get(f"queues/{name}/mine")["effective_policy_definition"] == {"max-length": 5}

    console.open(f"vhosts/{name}", name)
    console.press("Delete")
    console.submit("Delete", says="lost for good")
    api.get(f"vhosts/{name}", status=404)


def test_seeing_and_closing_connections(console, broker, api, vhost):
    api.put(f"queues/{vhost}/q")
    page = console.page
    with pika.BlockingConnection(pika.ConnectionParameters(port=broker.amqp_port, virtual_host=vhost)) as connection:
        connection.channel().basic_consume("q", print, consumer_tag="worker-1")
        console.open(f"consumers?vhost={vhost}", "Consumers")
        console.row("worker-1").get_by_role("link").last.click()
        console.card("Details").get_by_role("link").click()
        expect(console.card("Channels").locator("tbody tr")).to_have_count(1)
        console.press("Close")
        console.submit("Close", says="unacknowledged messages go back")
        with pytest.raises(pika.exceptions.ConnectionClosedByBroker):
            connection.sleep(20)
    with Peer(broker, hostname=f"vhost:{vhost}") as peer:
        peer.sender("/queues/q")
        console.open("nowhere", "Not found")
        console.open(f"connections?vhost={vhost}", "Connections")
        console.row("AMQP 1-0").get_by_role("link").click()
        expect(page.locator("tr", has_text="sends to")).to_contain_text("/queues/q")


def test_the_keyboard_is_enough(console, api, vhost):
    for name in ("alpha", "beta"):
        api.put(f"streams/{vhost}/{name}")
    page = console.page
    console.open(f"streams?vhost={vhost}", "Streams")
    page.keyboard.type("/bet")
    expect(page.locator("tbody a")).to_have_text(["beta"])
    expect(page.get_by_role("searchbox")).to_be_focused()
    expect(page.locator("nav [aria-current=page]")).to_have_text("Streams")
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == "beta":
            break
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="beta")).to_be_focused()
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog", name="Publish to beta")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Publish")).to_be_focused()


def test_every_view_fits_a_phone_and_a_lost_connection_shows_and_recovers(visit, own_broker):
    console = visit(own_broker)
    page = console.page
    page.set_viewport_size({"width": 360, "height": 700})
    console.take_session()
    for route, title in VIEWS.items():
        console.open(route, title)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, title

    with Api(own_broker) as api:
        api.put("queues/%2F/afterwards")
    own_broker.kill()
    console.press("Menu")
    page.get_by_role("link", name="Queues").click()
    expect(page.get_by_role("alert")).to_contain_text("The broker cannot be reached.")
    own_broker.start()
    expect(console.row("afterwards")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_cluster_shows_the_node_that_is_down(visit, tmp_path):
    with etcd_server(tmp_path / "etcd") as etcd, Cluster(tmp_path, etcd.url) as cluster:
        dialled, lost = cluster.start("a", "b", "c").followers()
        console = visit(dialled)
        console.take_session()
        lost.stop()
        cluster.settle()
        console.open("", "Overview")
        expect(console.card("Needs attention")).to_contain_text(f"Node '{lost.name}' is down.")
        console.page.get_by_role("link", name="Open the cluster").first.click()
        expect(console.card("Nodes").locator("tbody tr", has_text="down").locator("strong")).to_have_text(lost.name)
        expect(console.card("Stores").get_by_text("leader")).to_have_count(3)
