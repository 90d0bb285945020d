"""Fixtures for every area. Prefer the shared `broker`, with `name` for whatever a test creates on it."""

import contextlib
import os
import uuid

import pytest

from support.api import Api
from support.programs import run_node, run_tailrace
from support.servers import BrokerProcess, rabbitmq_server


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)


def _fail_if_skipped(report, config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome = "failed"
    return report


def pytest_configure():
    for variable in [name for name in os.environ if name.startswith("TAILRACE_")]:
        del os.environ[variable]  # A developer's own TAILRACE_URI must not aim the tests at a real broker.


@pytest.fixture
def name():
    """A name that no other test uses."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """A broker process shared by all tests."""
    with BrokerProcess(tmp_path_factory.mktemp("broker")) as process:
        yield process


@pytest.fixture
def start_broker(tmp_path_factory):
    """`start_broker(*arguments, config="")` starts a broker process that only this test uses."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            BrokerProcess(tmp_path_factory.mktemp("broker"), *arguments, **options)
        )


@pytest.fixture
def own_broker(start_broker):
    """A broker process that this test may kill and restart."""
    return start_broker()


@pytest.fixture
def stack():
    with contextlib.ExitStack() as opened:
        yield opened


@pytest.fixture
def api(broker):
    with Api(broker) as client:
        yield client


@pytest.fixture
def vhost(api, name):
    with api.vhost(name):
        yield name


@pytest.fixture
async def node(tmp_path):
    """A broker inside this test's trio run. Its engine is `node.broker`."""
    from tailrace import open_broker

    async with open_broker(tmp_path / "data") as running:
        yield running


@pytest.fixture(scope="session")
def rabbitmq():
    """A real RabbitMQ shared by all tests."""
    with rabbitmq_server() as server:
        yield server


@pytest.fixture(scope="session", params=["broker", "rabbitmq"])
def either_broker(request):
    """Runs the test against Tailrace and against RabbitMQ."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def cli():
    """`cli(*arguments, stdin=b"", status=0, env=None)` runs the `tailrace` command."""
    return run_tailrace


@pytest.fixture(scope="session")
def nodejs():
    """`nodejs(script, *arguments)` runs JavaScript that may `require` the packages of tests/package.json."""
    return run_node
