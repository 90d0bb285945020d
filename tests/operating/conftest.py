import contextlib

import pytest
from click.testing import CliRunner

from support.amqp import Client
from tailrace.tools.cli.main import main


@pytest.fixture
def amqp(stack):
    """`amqp(server)` opens a connection that is closed after the test."""
    return lambda server: stack.enter_context(contextlib.closing(Client(server)))


@pytest.fixture(scope="session")
def run():
    """Runs a command in this process, which is quicker than `cli`. Its output is text."""

    def run(*arguments, status=0, stdin=None):
        result = CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture(scope="session")
def ctl(run):
    return lambda server, *words, **options: run("ctl", "--uri", server.http_url, *words, **options)
