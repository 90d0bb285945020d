"""The npm package rabbitmq-stream-js-client, unchanged, against Tailrace and against RabbitMQ."""

from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("stream_scenarios.js")


@pytest.mark.parametrize(
    "scenario", ["publishAndConsume", "subBatches", "storedOffsets", "filtering", "singleActiveConsumer", "superStream"]
)
def test_scenario(either_broker, nodejs, name, scenario):
    assert nodejs(SCRIPT, scenario, either_broker.stream_port, name) == "passed\n"
