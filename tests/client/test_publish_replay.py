"""The two commands, run as a user runs them."""

import contextlib
import json
import os
import pty
import re
import subprocess

import pytest
import trio

import tailrace
from support.programs import TAILRACE, eventually


def lines(start, stop):
    return b"".join(b"line %-200d\n" % number for number in range(start, stop))


def ask(server, method, *arguments):
    async def call():
        async with tailrace.connect(server.stream_uri) as client:
            return await getattr(client, method)(*arguments)

    return trio.run(call)


@pytest.fixture
def run(cli, broker, name):
    """Runs a command on this test's stream."""
    return lambda command, *arguments, **options: cli(command, name, *arguments, "--uri", broker.stream_uri, **options)


@contextlib.contextmanager
def started(server, *arguments, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*TAILRACE, *arguments, "--uri", server.stream_uri], **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_lines_come_back(cli, either_broker, name, tmp_path):
    uri = ("--uri", either_broker.stream_uri)
    (tmp_path / "in").write_bytes(b"\xef\xbb\xbfa\r\n\n\xff\rb\n" + lines(3, 10_000) + b"unended")
    assert b"10001 messages" in cli("publish", name, tmp_path / "in", *uri).stderr
    assert cli("replay", name, *uri).stdout == b"a\n\n\xff\rb\n" + lines(3, 10_000) + b"unended\n"
    assert cli("replay", name, "--from", 5_000, "--to", 5_002, *uri).stdout == lines(5_000, 5_003)
    ask(either_broker, "delete_stream", name)


def test_a_filter_is_exact_and_ends(cli, either_broker, name):
    uri = ("--uri", either_broker.stream_uri)
    cli("publish", name, "--filter-from", r"regex:^(\w+) ", *uri, stdin=b"eu 1\nus 2\neu\neur 4\neu 5\nus 6\n")
    assert cli("replay", name, "--filter", "eu", "--group", "g", *uri).stdout == b"eu 1\neu 5\n"
    assert ask(either_broker, "stored_offset", name, "g") == 5
    ask(either_broker, "delete_stream", name)


def test_a_name_sends_only_the_rest_and_refuses_other_input(run):
    run("publish", "--name", "n", stdin=lines(0, 3))
    assert b"3 messages were there already" in run("publish", "--name", "n", stdin=lines(0, 5)).stderr
    assert b"does not begin with" in run("publish", "--name", "n", stdin=lines(1, 9), status=1).stderr
    assert b"shorter" in run("publish", "--name", "n", stdin=lines(0, 4), status=1).stderr
    assert run("replay").stdout == lines(0, 5)


def test_a_super_stream_is_refused_or_resumed_whole(run, broker, name):
    def events(*users):
        return b"".join(b'{"user": {"id": "key%d"}}\n' % user for user in users)

    keyed = ("--name", "n", "--key-from", "field:user.id")
    ask(broker, "create_super_stream", name, 3)
    assert b"--key-from" in run("publish", status=2).stderr
    run("publish", *keyed, stdin=events(*range(10)))
    run("publish", *keyed, stdin=events(*range(9), *range(10, 30)), status=1)
    run("publish", *keyed, stdin=events(*range(12)))
    found = [json.loads(line) for line in run("replay", "--group", "g", "--format", "jsonl").stdout.splitlines()]
    assert sorted(line["body"] for line in found) == sorted(events(*range(12)).decode().splitlines())
    assert {line["partition"] for line in found} == {f"{name}-{index}" for index in range(3)}


def test_a_bad_line_stops_after_those_before_it(run):
    stdin = b'{"body": "one"}\r\n\n{"body": "two\\nlines", "headers": {"n": 1}}\n{"msg": 3}\n{"body": "four"}\n'
    error = run("publish", "--format", "jsonl", stdin=stdin, status=1).stderr.decode()
    assert all(part in error for part in ("line 4", "--format raw", "2 messages were confirmed"))
    stopped = run("replay", "--group", "g", status=1)
    assert stopped.stdout == b"one\n"
    assert all(part in stopped.stderr.decode() for part in ("offset 1", "--format jsonl", "--format raw"))
    assert json.loads(run("replay", "--group", "g", "--format", "jsonl").stdout)["headers"] == {"n": 1}
    assert run("replay", "--format", "raw").stdout == b"one\ntwo\nlines\n"


def test_errors_are_one_line(run):
    for arguments, stdin, reason in [
        (["replay"], b"", "does not exist"),
        (["publish"], "a\n".encode("utf-16"), "UTF-16"),
        (["publish"], b"a\n" + bytes(2**25), "Line 2 .* 1 message was confirmed"),
        (["publish", "--name", "\udcff"], b"", "can't encode"),
        (["replay", "--from", 7], b"", "it has offsets 0 to 0"),
    ]:
        [line] = run(*arguments, stdin=stdin, status=1).stderr.decode().splitlines()
        assert re.search(reason, line)


def test_a_closed_pipe_puts_the_group_back(run, broker, name):
    run("publish", stdin=lines(0, 25_000))
    with started(broker, "replay", name, "--group", "g") as reader:
        while ask(broker, "stored_offset", name, "g") in (None, -1):
            reader.stdout.read(2**16)
        reader.stdout.close()
        assert (reader.wait(), reader.stderr.read()) == (0, b"")
    assert run("replay", "--group", "g", "--from", "next", "--limit", 2).stdout == lines(0, 2)
    assert run("replay", "--group", "g", "--limit", 1).stdout == lines(2, 3)


@pytest.mark.parametrize("follow", [[], ["--follow"]])
def test_a_closed_pipe_is_noticed_when_all_the_output_fitted_in_it(run, broker, name, follow):
    run("publish", stdin=lines(0, 3))
    with started(broker, "replay", name, "--group", "g", "--from", "1", *follow) as reader:
        reader.stdout.read(1)
        reader.stdout.close()
        assert (reader.wait(), reader.stderr.read()) == (0, b"")
    assert ask(broker, "stored_offset", name, "g") == 0


def test_the_reader_of_a_paused_group_says_why_it_waits(run, cli, broker, name):
    run("publish", stdin=lines(0, 2))
    run("replay", "--group", "g", "--limit", "1")
    cli("groups", "pause", name, "g", "--uri", broker.http_url)
    with started(broker, "replay", name, "--group", "g") as reader:
        assert b"may be paused" in reader.stderr.readline()
        cli("groups", "resume", name, "g", "--uri", broker.http_url)
        assert reader.communicate()[0] == lines(1, 2)


def test_a_killed_reader_misses_nothing(run, broker, name):
    run("publish", stdin=lines(0, 25_000))
    with started(broker, "replay", name, "--group", "g") as reader:
        output = b""
        while len(output) < 2_000_000:
            output += reader.stdout.read(2**16)
        reader.kill()
        written = (output + reader.stdout.read()).count(b"\n")
    rest = run("replay", "--group", "g").stdout
    resumed = 25_000 - rest.count(b"\n")
    assert resumed <= written
    assert rest == lines(resumed, 25_000)


def test_both_ride_out_a_killed_broker(own_broker, name, tmp_path):
    ask(own_broker, "create_stream", name)
    path = tmp_path / "out"
    with (
        path.open("wb") as output,
        started(own_broker, "publish", name, bufsize=-1) as writer,
        started(own_broker, "replay", name, "--follow", "--group", "g", "--limit", "20000", stdout=output) as reader,
    ):
        writer.stdin.write(lines(0, 5_000))
        eventually(lambda: path.stat().st_size)
        writer.stdin.write(lines(5_000, 10_000))
        own_broker.kill_and_restart()
        writer.communicate(lines(10_000, 20_000))
        assert (writer.returncode, reader.wait()) == (0, 0)
    assert path.read_bytes() == lines(0, 20_000)


def test_an_idle_publish_says_what_was_confirmed_when_the_broker_stays_away(own_broker, name):
    ask(own_broker, "create_stream", name)
    with started(own_broker, "publish", name, "--retry-seconds", "0.1") as writer:
        writer.stdin.write(lines(0, 3))
        eventually(lambda: ask(own_broker, "bounds", name) == (0, 3))
        own_broker.kill()
        assert writer.wait() == 1
        assert b"3 messages were confirmed" in writer.stderr.read()


def test_a_terminal_gets_progress_and_no_control_characters(broker, name):
    ours, theirs = pty.openpty()

    def shown(text):
        seen = b""
        while text not in seen:
            seen += os.read(ours, 4096)
        return seen

    try:
        with started(broker, "publish", name, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as writer:
            writer.stdin.write(b"a\x1b]0;title\x07\n")
            shown(b"1 messages")
            writer.stdin.close()
            shown(b"was published")
        with started(broker, "replay", name, stdout=theirs):
            assert b"\x07" not in shown(rb"a\x1b]0;title\x07")
    finally:
        os.close(ours)
        os.close(theirs)
