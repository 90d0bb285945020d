import httpx
import pika
import pytest
import trio
from prometheus_client.parser import text_string_to_metric_families

import tailrace
from support.api import Api
from support.stream_client import fill, numbered, read
from tailrace.tools.http.rates import Rates

ODD_NAME = 'say "hi"\\é'


def scrape(url, **options):
    response = httpx.get(url, trust_env=False, **options)
    assert response.status_code == 200, response.text
    families = text_string_to_metric_families(response.text)
    return {(each.name, *sorted(each.labels.values())): each.value for family in families for each in family.samples}


def test_metrics(start_broker, amqp, ctl, stack):
    server = start_broker(config="prometheus.tcp.port = 0")
    url = f"http://127.0.0.1:{server.ports['prometheus']}"
    client, api = amqp(server), stack.enter_context(Api(server))
    for queue in ("work", ODD_NAME):
        client.declare(queue)
        client.publish(queue, "one", "three")
    client.get("work")
    client.channel.basic_publish("amq.direct", "nowhere", b"dropped")
    client.channel.queue_delete(client.channel.queue_declare("", exclusive=True).method.queue)

    async def use_a_stream():
        async with tailrace.connect(server.stream_uri) as streams:
            await fill(streams, "events", numbered(0, 10))
            await read(streams, "events", end=3, group="billing")

    trio.run(use_a_stream)
    api.put("parameters/shovel/%2F/out", {"value": _SHOVEL})
    ctl(server, "set_vm_memory_high_watermark", 0)

    found = scrape(f"{url}/metrics")
    expected = {
        ("rabbitmq_queue_messages_ready",): 13,
        ("rabbitmq_queue_messages_unacked",): 1,
        ("rabbitmq_queue_messages_ready_bytes",): 13,
        ("rabbitmq_queues",): 3,
        ("rabbitmq_channels",): 1,
        ("rabbitmq_global_messages_routed_total",): 14,
        ("rabbitmq_global_messages_received_total",): 15,
        ("rabbitmq_global_messages_unroutable_dropped_total",): 1,
        ("rabbitmq_queues_created_total",): 4,
        ("rabbitmq_queues_deleted_total",): 1,
        ("rabbitmq_channels_opened_total",): 1,
        ("rabbitmq_alarms_memory_used_watermark",): 1,
        ("rabbitmq_alarms_free_disk_space_watermark",): 0,
        ("tailrace_group_lag_messages", "/", "billing", "events", "group"): 6,
        ("tailrace_link_up", "", "/", "out", "shovel"): 0,
        ("tailrace_damaged_segments",): 0,
        ("tailrace_paused",): 0,
    }
    assert {key: found.get(key) for key in expected} == expected
    assert found["tailrace_sync_seconds_bucket", "+Inf"] == found[("tailrace_sync_seconds_count",)] >= 5
    assert scrape(f"{url}/metrics/per-object")["rabbitmq_queue_messages", "/", ODD_NAME] == 2
    detailed = scrape(
        f"{url}/metrics/detailed", params={"family": ["queue_coarse_metrics", "ra_metrics"], "vhost": "/"}
    )
    assert detailed["rabbitmq_detailed_queue_messages_unacked", "/", "work"] == 1
    assert ("rabbitmq_detailed_queue_consumers", "/", "work") not in detailed

    # The port with no login serves nothing else, and the API's port asks for one.
    assert httpx.get(f"{url}/api/overview", auth=("guest", "guest"), trust_env=False).status_code == 404
    assert httpx.get(f"{server.http_url}/metrics", trust_env=False).status_code == 401
    api.delete("queues/%2F/work")
    assert (
        scrape(f"{server.http_url}/metrics", auth=("guest", "guest"))[("rabbitmq_global_messages_routed_total",)] == 14
    )

    server.stop()
    for segment in server.data_dir.glob("stores/0/logs/*/*.segment"):
        segment.write_bytes(b"")
    server.config_file.write_text("prometheus.tcp.port = 0\nprometheus.authentication.enabled = true")
    server.start()
    url = f"http://127.0.0.1:{server.ports['prometheus']}/metrics"
    assert httpx.get(url, trust_env=False).status_code == 401
    found = scrape(url, auth=("guest", "guest"))
    assert (found[("tailrace_damaged_segments",)], found["tailrace_queue_damaged_segments", "/", "events"]) == (2, 1)


async def test_counts_and_rates_of_exchanges_and_channels(node, amqp, stack):
    def publish():
        client = amqp(node)
        for queue in ("a", "b"):
            client.declare(queue)
            client.channel.queue_bind(queue, "amq.direct", "both")
        for key in ("both", "both", "both", "nowhere"):
            client.channel.basic_publish("amq.direct", key, b"")
        with pytest.raises(pika.exceptions.UnroutableError):
            client.channel.basic_publish("amq.direct", "nowhere", b"", mandatory=True)

    def shown():
        with Api(node) as api:
            found = api.get("exchanges/%2F/amq.direct"), *api.get("channels"), api.get("overview")
        return [each["message_stats"] for each in found]

    def stats(**counts):
        return counts | {f"{name}_details": {"rate": count / 2} for name, count in counts.items()}

    await trio.to_thread.run_sync(publish)
    rates = node.http.rates = Rates(node.broker)  # One that samples only when told to.
    await rates.sample(2)
    exchange, channel, overview = await trio.to_thread.run_sync(shown)
    await trio.to_thread.run_sync(stack.close)
    assert exchange == stats(publish_in=5, publish_out=6)
    assert channel == stats(publish=5, confirm=5, return_unroutable=1, deliver_get=0, ack=0)
    assert overview == stats(received=5, publish=6, drop_unroutable=1, return_unroutable=1, deliver_get=0, ack=0)


_SHOVEL = {"src-uri": "amqp://127.0.0.1:1", "src-queue": "a", "dest-uri": "amqp://127.0.0.1:1", "dest-queue": "b"}


def test_a_long_family_has_every_row_under_one_heading(own_broker, stack):
    api = stack.enter_context(Api(own_broker))
    api.post("definitions/%2F", {"queues": [{"name": f"q{number}", "durable": True} for number in range(120)]})
    lines = api.http.get("../metrics/per-object").text.splitlines()
    assert lines.count("# TYPE rabbitmq_queue_messages gauge") == 1
    assert sum(line.startswith("rabbitmq_queue_messages{") for line in lines) == 120
