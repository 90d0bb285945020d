import pytest
from click.testing import CliRunner

from support.api import Api
from tailrace.tools.cli.main import main


@pytest.fixture
def api(broker):
    with Api(broker) as client:
        yield client


@pytest.fixture
def vhost(api, name):
    with api.vhost(name):
        yield name


@pytest.fixture
def uri(broker, vhost):
    return f"rabbitmq-stream://{broker.host}:{broker.stream_port}/{vhost}"


@pytest.fixture
def run(uri):
    """Runs a command on the test's virtual host, in this process, which is quicker than `cli`. Output is text."""

    def run(*arguments, status=0, stdin=None):
        result = CliRunner().invoke(main, [*arguments, "--uri", uri], input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
