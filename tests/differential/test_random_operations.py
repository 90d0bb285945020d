"""Tailrace and a real RabbitMQ are given the same operations, and must show the same after each.

For a longer search: DIFFERENTIAL_SEEDS=500 pytest tests/differential
"""

import contextlib
import os
import pprint
import time

import pytest
from differential.driver import Driver
from differential.script import script

STEPS = 150
SETTLE_SECONDS = 5


def first_difference(operations, ours, theirs, name):
    with contextlib.ExitStack() as stack:
        drivers = []
        for side, server in enumerate((ours, theirs)):
            drivers.append(Driver(server.amqp_uri, f"{name}-{side}."))
            stack.callback(drivers[-1].finish)
        for number, operation in enumerate(operations):
            for driver in drivers:
                driver.run(*operation)
            # Deliveries and dead letters follow an operation's reply, so wait for the two to meet.
            deadline = time.monotonic() + SETTLE_SECONDS
            while (left := drivers[0].state()) != (right := drivers[1].state()):
                if time.monotonic() > deadline:
                    keys = [key for key in left | right if left.get(key) != right.get(key)]
                    return number, {key: {"Tailrace": left.get(key), "RabbitMQ": right.get(key)} for key in keys}
                time.sleep(0.002)
    return None


@pytest.mark.parametrize("seed", range(int(os.environ.get("DIFFERENTIAL_SEEDS", "6"))))
def test_both_brokers_agree(broker, rabbitmq, name, seed):
    operations = script(seed, STEPS)
    # RabbitMQ's queues run side by side, and one can lag past the next operation. A real difference shows every time.
    difference = first_difference(operations, broker, rabbitmq, name)
    if difference and (difference := first_difference(operations, broker, rabbitmq, f"{name}-again")):
        number, states = difference
        print(*operations[: number + 1], sep="\n")
        pytest.fail(f"after {operations[number]}:\n{pprint.pformat(states, width=200)}", pytrace=False)
