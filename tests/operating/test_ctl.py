"""The expected lines are those that rabbitmqctl 4.2 prints for the same commands."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor

import pika
import pytest

from support.api import PASSWORD
from support.programs import free_ports
from tailrace.tools.addresses import Addresses
from tailrace.tools.cli.ctl import VERBS

TRANSCRIPT = r"""
$ add_vhost shop --description Orders --tags production,eu --default-queue-type quorum
Adding vhost "shop" ...
$ update_vhost_metadata shop --description "Orders à la carte" -q
$ list_vhosts name tracing description tags default_queue_type -s
/→false→→[]→classic
shop→false→Orders à la carte→[production, eu]→quorum
$ add_user zoë pw -q
$ change_password zoë other
Changing password for user "zoë" ...
$ authenticate_user zoë other
Authenticating user "zoë" ...
Success
$ clear_password zoë -q
$ set_user_tags zoë management policymaker
Setting tags for user "zoë" to [management, policymaker] ...
$ list_users
Listing users ...
user→tags
guest→[administrator]
zoë→[management, policymaker]
$ list_users --formatter json
[
{"user":"guest","tags":["administrator"]}
,{"user":"zoë","tags":["management","policymaker"]}
]
$ set_permissions_globally zoë a b c -q
$ clear_permissions zoë
Clearing permissions for user "zoë" in vhost "/" ...
$ clear_permissions zoë -q
$ -p shop set_permissions zoë ^orders .* ""
Setting permissions for user "zoë" in vhost "shop" ...
$ list_permissions -p shop
Listing permissions for vhost "shop" ...
user→configure→write→read
guest→.*→.*→.*
zoë→^orders→.*→
$ list_user_permissions zoë
Listing permissions for user "zoë" ...
vhost→configure→write→read
shop→^orders→.*→
$ set_topic_permissions -p shop zoë events '^{username}\.' .*
Setting topic permissions on "events" for user "zoë" in vhost "shop" ...
$ list_topic_permissions -p shop
Listing topic permissions for vhost "shop" ...
user→exchange→write→read
zoë→events→^{username}\.→.*
$ list_user_topic_permissions zoë
Listing topic permissions for user "zoë" ...
shop→events→^{username}\.→.*
$ clear_topic_permissions -p shop zoë
Clearing topic permissions for user "zoë" in vhost "shop" ...
$ list_topic_permissions -p shop -q
$ set_user_limits zoë '{"max-channels":500}' -q
$ list_user_limits --global
Listing limits for all users ...
user→limits
zoë→{"max-channels":500}
$ clear_user_limits zoë all -q
$ list_user_limits --user zoë -q
{}
$ set_vhost_limits -p shop '{"max-queues":100}' -q
$ list_vhost_limits -p shop
Listing limits for vhost "shop" ...
{"max-queues":100}
$ clear_vhost_limits -p shop -q
$ list_vhost_limits --global -q
$ set_policy -p shop p ^a '{"max-length":1}' --priority 2 --apply-to queues
Setting policy "p" for pattern "^a" to "{"max-length":1}" with priority "2" for vhost "shop" ...
$ list_policies -p shop
Listing policies for vhost "shop" ...
vhost→name→pattern→apply-to→definition→priority
shop→p→^a→queues→{"max-length":1}→2
$ list_policies -p shop --formatter json
[
{"vhost":"shop","name":"p","pattern":"^a","apply-to":"queues","definition":"{\"max-length\":1}","priority":2}
]
$ clear_policy -p shop p
Clearing policy "p" on vhost "shop" ...
$ set_operator_policy -p shop cap ^orders '{"max-length":9}' --apply-to queues -q
$ list_operator_policies -p shop --no-table-headers
Listing operator policy overrides for vhost "shop" ...
shop→cap→^orders→queues→{"max-length":9}→0
$ clear_operator_policy -p shop cap -q
$ set_parameter -p shop federation-upstream u '{"uri":"amqp://"}' -q
$ list_parameters -p shop
Listing runtime parameters for vhost "shop" ...
component→name→value
federation-upstream→u→{"uri":"amqp://"}
$ clear_parameter -p shop federation-upstream u
Clearing runtime parameter "u" for component "federation-upstream" on vhost "shop" ...
$ set_global_parameter region '"eu"' -q
$ set_cluster_name shop-eu -q
$ clear_global_parameter region -q
$ list_global_parameters
Listing global runtime parameters ...
name→value
cluster_name→"shop-eu"
$ import_definitions -p shop -q
$ list_queues -p shop
Timeout: 60.0 seconds ...
Listing queues for vhost shop ...
name→messages
orders→0
$ list_queues -p shop name,durable arguments policy type -q
name→durable→arguments→policy→type
orders→true→[{"x-delivery-limit",5},{"x-queue-type","quorum"}]→→quorum
$ list_queues -p shop name arguments policy --formatter json
[
{"name":"orders","arguments":[["x-delivery-limit","long",5],["x-queue-type","longstr","quorum"]],"policy":""}
]
$ list_queues -p shop --formatter csv
"name","messages"
"orders","0"
$ list_queues --formatter json
[
]
$ list_exchanges -p shop
Listing exchanges for vhost shop ...
name→type
→direct
amq.direct→direct
amq.fanout→fanout
amq.headers→headers
amq.match→headers
amq.topic→topic
$ list_bindings -p shop
Listing bindings for vhost shop...
source_name→source_kind→destination_name→destination_kind→routing_key→arguments
→exchange→orders→queue→orders→[]
$ purge_queue -p shop orders
Purging queue 'orders' in vhost 'shop' ...
$ delete_queue -p shop orders --if-empty
Deleting queue 'orders' on vhost 'shop' ...
Queue was successfully deleted with 0 ready messages
$ shovel_status -q
$ federation_status --formatter json
[
]
$ ping -q
Ping succeeded
$ delete_user zoë
Deleting user "zoë" ...
$ delete_vhost shop
Deleting vhost "shop" ...
"""
DEFINITIONS = '{"queues": [{"name": "orders", "arguments": {"x-delivery-limit": 5}}]}'


def test_transcript(own_broker, ctl):
    for step in TRANSCRIPT.replace("→", "\t").split("\n$ ")[1:]:
        command, *lines = step.removesuffix("\n").split("\n")
        assert ctl(own_broker, *shlex.split(command), stdin=DEFINITIONS).stdout.splitlines() == lines, command
    ctl(own_broker, "stop")
    assert own_broker.process.wait(30) == 0
    assert "Cannot reach" in ctl(own_broker, "ping", status=1).stderr


@pytest.mark.parametrize("protocol", ["stream", "http"])
def test_await_startup_waits_for_a_broker(start_broker, run, protocol):
    [port] = free_ports(1)
    command = "ctl", "await_startup", "--uri", f"{'http://' * (protocol == 'http')}127.0.0.1:{port}"
    assert "Cannot reach" in run(*command, "-t", 0.2, status=1).stderr
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(start_broker, f"--{protocol}-port={port}")
        assert "fully booted" in run(*command).stdout
        starting.result()


def test_the_node(broker, ctl):
    assert f"OS PID: {broker.pid}\n" in ctl(broker, "status").stdout
    status = json.loads(ctl(broker, "status", "--formatter", "json").stdout)
    assert (status["alarms"], status["vm_memory_high_watermark_setting"]) == ([], {"relative": 0.6})
    assert ctl(broker, "alarms", "-q").stdout == f"Node {status['node']} reported no alarms, local or clusterwide\n"
    line = f"Interface: 127.0.0.1, port: {broker.http_port}, protocol: http, purpose: HTTP API"
    assert line in ctl(broker, "listeners").stdout.splitlines()
    assert " mb (" in ctl(broker, "memory_breakdown", "--unit", "MB").stdout
    assert "fully booted" in ctl(broker, "check_running").stdout
    assert str(broker.amqp_port) in ctl(broker, "check_port_connectivity").stdout
    assert "all vhosts" in ctl(broker, "check_virtual_hosts").stdout
    ctl(broker, "check_port_listener", broker.amqp_port)
    ctl(broker, "check_protocol_listener", "amqp/ssl", status=1)
    assert "Nothing is paused" in ctl(broker, "resume").stdout
    assert all(verb in ctl(broker, "help").stdout and ctl(broker, "help", verb).stdout for verb in VERBS)


@pytest.mark.parametrize("verb", ["close_connection", "close_all_user_connections", "close_all_connections"])
def test_connections(broker, api, vhost, amqp, ctl, verb):
    client = amqp(Addresses(broker.ports, api.add_user(vhost, "", vhost), PASSWORD, vhost))
    client.declare("work")
    client.channel.basic_qos(prefetch_count=3)
    client.consume("work", consumer_tag="t1")

    def mine(*words):
        return [line.split("\t") for line in ctl(broker, *words, "-s").stdout.splitlines() if vhost in line]

    [[pid, _, state]] = mine("list_connections", "pid", "user", "state")
    assert state == "running"
    assert mine("list_channels") == [[f"{pid} (1)", vhost, "1", "0"]]
    assert ctl(broker, "list_consumers", "-p", vhost, "-s").stdout == f"work\t{pid} (1)\tt1\ttrue\t3\ttrue\t[]\n"
    ctl(
        broker,
        verb,
        *{"close_connection": [pid], "close_all_user_connections": [vhost]}.get(verb, ["-p", vhost]),
        "bye",
    )
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="bye"):
        client.connection.sleep(30)


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("list_queus", 2, "The nearest is list_queues"),
        ("add_user", 2, "Use: add_user USER"),
        ("list_users -p other", 2, "does not take --vhost"),
        ("list_users -n rabbit@other", 2, "--uri"),
        ("list_queues nonsense", 2, "nonsense are not supported"),
        ("set_policy p . {", 2, "not JSON"),
        ("set_vm_memory_high_watermark 2", 1, "from 0 to 1"),
        ("add_user guest other", 1, "already exists"),
        ("change_password nobody pw", 1, "No user 'nobody'"),
        ("authenticate_user guest wrong", 1, "Failed to authenticate user 'guest'"),
        ("list_queues -p nowhere", 1, "No vhost 'nowhere'"),
        ("delete_queue nothing", 1, "No queue 'nothing'"),
        ("import_definitions /nowhere.json", 1, "No such file"),
    ],
)
def test_mistakes(broker, ctl, command, status, cause):
    assert cause in ctl(broker, *command.split(), status=status).stderr
