"""Fixtures that give any test suite a broker. It runs in its own process, so the suite's event loop does not matter."""

from collections.abc import Iterator

import pytest

from .process import BrokerProcess


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "tailrace(config): the text of the configuration file for tailrace_broker")


@pytest.fixture
def tailrace_broker(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[BrokerProcess]:
    """An empty Tailrace broker on free ports, for this test alone."""
    marker = request.node.get_closest_marker("tailrace") or pytest.mark.tailrace
    with BrokerProcess(tmp_path_factory.mktemp("tailrace"), config=_config(*marker.args, **marker.kwargs)) as broker:
        yield broker


@pytest.fixture(scope="session")
def tailrace_session_broker(tmp_path_factory: pytest.TempPathFactory) -> Iterator[BrokerProcess]:
    """A Tailrace broker on free ports, shared by the whole session."""
    with BrokerProcess(tmp_path_factory.mktemp("tailrace")) as broker:
        yield broker


def _config(config: str = "") -> str:
    return config
