"""`tailrace serve`, the command line around it, and the broker in-process."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

import tailrace
from support.programs import TAILRACE, listening
from tailrace.streams.client import ClientError, connect

FREE_PORTS = ["--stream-port=0", "--amqp-port=0", "--http-port=0"]


@contextlib.contextmanager
def serve(*arguments, **environment):
    command = [*TAILRACE, "serve", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={**os.environ, **environment}, **pipes) as process:
        try:
            yield process, process.stdout.readline()
        finally:
            process.kill()


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_one_ready_line_then_a_clean_stop(signal_number):
    with serve("--temporary", *FREE_PORTS) as (process, ready):
        at = r"127\.0\.0\.1:(\d+)"
        *ports, folder = re.fullmatch(rf"ready stream={at} amqp={at} http={at} data=(.+)\n", ready).groups()
        assert all(listening(int(port)) for port in ports)
        assert Path(folder).is_dir()
        process.send_signal(signal_number)
        output, log = process.communicate()
    assert (process.returncode, output) == (0, "")
    assert "Traceback" not in log
    assert not Path(folder).exists()


def test_as_a_service_with_options_from_the_environment(tmp_path):
    (tmp_path / "conf").write_text("net_ticktime = 60\n")
    options = {f"TAILRACE_{name}_PORT": "0" for name in ("STREAM", "AMQP", "HTTP")}
    options |= {"TAILRACE_LOG_FORMAT": "json", "TAILRACE_CONFIG": f"{tmp_path}/conf"}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"{tmp_path}/notify")
        manager.settimeout(20)
        with serve(HOME=str(tmp_path), XDG_DATA_HOME="", NOTIFY_SOCKET=f"{tmp_path}/notify", **options) as (run, ready):
            assert manager.recv(100) == b"READY=1"
            run.terminate()
            assert manager.recv(100) == b"STOPPING=1"
            log = [json.loads(line) for line in run.communicate()[1].splitlines()]
    assert re.search(rf" data={tmp_path}/.*/tailrace\n", ready)
    assert any(line["level"] == "warning" and "net_ticktime has no effect" in line["msg"] for line in log)


def test_each_refusal_is_one_sentence(broker, cli, tmp_path):
    (tmp_path / "conf").write_text("cluster_nmae = a\n")
    for arguments, cause in [
        (["--temporary", f"--amqp-port={broker.amqp_port}"], f"127.0.0.1:{broker.amqp_port}: the port is in use"),
        (["--temporary", "--bind=127.0.0.1:80"], "Cannot listen"),
        (["--data-dir", broker.data_dir], str(broker.data_dir)),
        (["--temporary", "--config", tmp_path / "conf"], "line 1: unknown key cluster_nmae"),
    ]:
        done = cli("serve", *FREE_PORTS, *arguments, status=1)
        [sentence] = done.stderr.decode().splitlines()
        assert cause in sentence
        assert done.stdout == b""
    assert b"not both" in cli("serve", *FREE_PORTS, "--temporary", "--data-dir", tmp_path, status=2).stderr


def test_version_says_how_it_was_built(cli):
    is_compiled = any(Path(tailrace.__file__).parent.glob("_compiled*"))
    expected = f"tailrace {tailrace.__version__} ({'compiled' if is_compiled else 'interpreted'})\n"
    assert cli("--version").stdout.decode() == expected


def test_shell_completion(cli):
    assert b"_TAILRACE_COMPLETE=bash_complete" in cli("completion", "bash").stdout
    typed = {"_TAILRACE_COMPLETE": "bash_complete", "COMP_WORDS": "tailrace serve --tem", "COMP_CWORD": "2"}
    assert cli(env=typed).stdout == b"plain,--temporary\n"


def test_a_closed_pipe_ends_a_command_quietly():
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end, "wb") as closed:
        done = subprocess.run([*TAILRACE, "completion", "bash"], stdout=closed, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")


async def test_in_process_broker_keeps_its_data_and_takes_a_configuration(tmp_path):
    config = {"default_user": "app", "default_pass": "p@ss/word"}
    async with tailrace.open_broker(tmp_path, config=config) as node, connect(node.stream_uri) as client:
        await client.create_stream("events")
        async with client.producer("events") as producer:
            await producer.send(b"kept")
    assert not listening(node.stream_port)
    async with tailrace.open_broker(tmp_path, config=config) as node, connect(node.stream_uri) as client:
        async with client.consumer("events", follow=False) as consumer:
            assert [body async for batch in consumer for body in batch.bodies()] == [b"kept"]
        with pytest.raises(ClientError):
            async with connect(f"{node.host}:{node.stream_port}"):
                pass


async def test_the_default_user_can_be_given_less():
    config = {"default_user_tags.monitoring": True, "default_permissions.configure": "^own-"}
    async with tailrace.open_broker(config=config) as node, connect(node.stream_uri) as client:
        assert (await node.broker.access.accounts.authorize("guest")).tags == ("monitoring",)
        assert await client.create_stream("own-events")
        with pytest.raises(ClientError):
            await client.create_stream("events")


async def test_an_error_leaves_the_in_process_broker_as_itself():
    with pytest.raises(KeyError):
        async with tailrace.open_broker() as node:
            raise KeyError
    assert not node.data_dir.exists()
