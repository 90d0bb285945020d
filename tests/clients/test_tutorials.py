"""The six classic patterns in four clients. Each program reports what it received, a line for each pattern."""

import asyncio
import subprocess
from pathlib import Path

import pytest
from clients import aio_pika_tutorials, pika_tutorials

from support.programs import require

HERE = Path(__file__).parent
JARS = [Path("/usr/share/java", f"{jar}.jar") for jar in ("amqp-client", "slf4j-api", "slf4j-nop")]
EXPECTED = [
    "hello: Hello World!",
    "work: task 1, task 2, task 0 again",
    "fanout: one, two | one, two",
    "direct: error | info, error",
    "topic: quick.orange.fox, lazy.orange.hare | lazy.orange.hare, lazy, lazy.pink.old.cat",
    "rpc: call-1=49",
]


def test_pika(either_broker, name):
    assert pika_tutorials.run(either_broker.amqp_uri, name) == EXPECTED


def test_aio_pika(either_broker, name):
    assert asyncio.run(aio_pika_tutorials.run(either_broker.amqp_uri, name)) == EXPECTED


def test_amqplib(either_broker, name, nodejs):
    assert nodejs(HERE / "tutorials.js", either_broker.amqp_uri, name).splitlines() == EXPECTED


@pytest.fixture(scope="session")
def java(tmp_path_factory):
    compiler = require("javac", "apt install default-jdk-headless")
    if not all(jar.exists() for jar in JARS):
        pytest.skip("the Java client is missing: apt install librabbitmq-client-java")
    classes = tmp_path_factory.mktemp("java")
    path = ":".join(map(str, [classes, *JARS]))
    subprocess.run(
        [compiler, "-J-XX:TieredStopAtLevel=1", "-cp", path, "-d", classes, HERE / "Tutorials.java"], check=True
    )
    return ["java", "-XX:TieredStopAtLevel=1", "-cp", path, "Tutorials"]


def test_java(either_broker, name, java):
    done = subprocess.run([*java, either_broker.amqp_uri, name], capture_output=True, text=True, timeout=60)
    assert (done.stdout.splitlines(), done.returncode) == (EXPECTED, 0), done.stderr
