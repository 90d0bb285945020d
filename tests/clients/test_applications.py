import subprocess
import sys
from pathlib import Path

import pika
from clients.pika_tutorials import receive


def test_a_celery_worker_runs_retries_and_obeys_remote_control(either_broker, name):
    command = [sys.executable, Path(__file__).with_name("celery_app.py"), either_broker.amqp_uri, name]
    done = subprocess.run(command, capture_output=True, text=True, timeout=110)
    assert done.stdout.splitlines() == ["[0, 2, 4]", "after 2 retries", "{'ok': 'pong'}", "0"], done.stderr


def test_a_retry_queue_with_a_parking_lot(either_broker, name):
    work, retry, parked = (f"{name}.{part}" for part in ("work", "retry", "parked"))
    with pika.BlockingConnection(pika.URLParameters(either_broker.amqp_uri)) as connection:
        channel = connection.channel()
        for queue, arguments in [
            (work, {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": retry}),
            (retry, {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": work, "x-message-ttl": 20}),
            (parked, {}),
        ]:
            channel.queue_declare(queue, durable=True, arguments=arguments)
        for body in ("good", "flaky", "poison"):
            channel.basic_publish("", work, body, pika.BasicProperties(delivery_mode=2, headers={"job": body}))

        succeeded = []
        for method, properties, body in receive(channel, work):
            failures = sum(death["count"] for death in properties.headers.get("x-death", []) if death["queue"] == work)
            if body == "good" or (body, failures) == ("flaky", 1):
                succeeded.append((body, failures))
                channel.basic_ack(method.delivery_tag)
            elif failures < 3:
                channel.basic_reject(method.delivery_tag, requeue=False)
            else:
                channel.basic_publish("", parked, body, properties)
                channel.basic_ack(method.delivery_tag)
                break
        _, properties, body = next(receive(connection.channel(), parked, auto_ack=True))
        left = [channel.queue_delete(queue).method.message_count for queue in (work, retry, parked)]

    assert (succeeded, body, left) == ([("good", 0), ("flaky", 1)], "poison", [0, 0, 0])
    headers = properties.headers
    deaths = [(death["queue"], death["reason"], death["count"], death["routing-keys"]) for death in headers["x-death"]]
    assert deaths == [(retry, "expired", 3, [retry]), (work, "rejected", 3, [work])]
    assert (headers["job"], headers["x-first-death-queue"], headers["x-last-death-queue"]) == ("poison", work, retry)
