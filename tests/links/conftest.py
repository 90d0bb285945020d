"""Three shared brokers, which tests may kill as long as they start them again, and a real RabbitMQ."""

import contextlib

import pytest

from support.links import End
from support.servers import BrokerProcess


def _shared(name, config=""):
    @pytest.fixture(scope="package", name=f"{name}_end")
    def started(tmp_path_factory):
        with (
            BrokerProcess(tmp_path_factory.mktemp(name), config=config) as server,
            contextlib.closing(End(server)) as end,
        ):
            yield end

    @pytest.fixture(name=name)
    def cleared(request):
        end = request.getfixturevalue(f"{name}_end")
        yield end
        end.clear()
        end.forget()

    return started, cleared


_a_end, _a = _shared("a")
_b_end, _b = _shared("b", "max_message_size = 100000\n")
_c_end, _c = _shared("c")


@pytest.fixture
def rabbit(rabbitmq):
    with contextlib.closing(End(rabbitmq)) as end:
        yield end
        end.clear()


@pytest.fixture(params=["b", "rabbit"])
def far(request):
    return request.getfixturevalue(request.param)
