import pytest
from click.testing import CliRunner

from tailrace.tools.cli.main import main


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
