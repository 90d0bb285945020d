import pytest

from support.api import Api


@pytest.fixture
def api(broker):
    with Api(broker) as client:
        yield client


@pytest.fixture
def vhost(api, name):
    with api.vhost(name):
        yield name
