"""The pytest plugin, as another project's suite uses it."""

import subprocess
import sys

PLUGIN_USER = """
import asyncio, pika, pytest
from tailrace.streams.client import connect

def declare(broker):
    with pika.BlockingConnection(pika.URLParameters(broker.amqp_uri)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        found = channel.queue_declare("jobs", durable=True).method.message_count
        channel.basic_publish("", "jobs", b"job")
        return found

def test_sync(tailrace_broker):
    assert declare(tailrace_broker) == 0
    tailrace_broker.kill_and_restart()
    assert declare(tailrace_broker) == 1

def test_asyncio_gets_another_broker(tailrace_broker):
    assert asyncio.run(asyncio.to_thread(declare, tailrace_broker)) == 0

@pytest.mark.trio
@pytest.mark.tailrace("default_user = app\\ndefault_pass = secret")
async def test_trio(tailrace_broker):
    assert "app:secret@" in tailrace_broker.stream_uri
    async with connect(tailrace_broker.stream_uri) as client:
        assert await client.create_stream("events")

def test_session(tailrace_session_broker):
    assert declare(tailrace_session_broker) == 0
"""


def test_the_pytest_plugin(tmp_path):
    (tmp_path / "test_app.py").write_text(PLUGIN_USER)
    plugins = ["-p", "tailrace.tools.pytest_plugin", "-p", "pytest_trio.plugin", "--disable-plugin-autoload"]
    command = [sys.executable, "-m", "pytest", "--strict-markers", f"--basetemp={tmp_path}/temp", *plugins]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "4 passed" in done.stdout, done.stdout + done.stderr
