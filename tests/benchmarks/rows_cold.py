"""Compression of cold segments, on this machine's own logs, or on the file that BENCH_LOG_FILE names."""

import os
import subprocess
import time
from compression import zstd
from pathlib import Path

import pytest

from support.programs import eventually

from .harness import row, seconds, shared
from .rows_history import replay_uncached

AREA = "History"
RAW_BYTES = 100_000_000
# Longer than a compressed block, so that repeating the sample to fill the stream does not flatter the ratio.
SAMPLE_BYTES_MIN = 500_000


def log_lines():
    chosen = os.environ.get("BENCH_LOG_FILE")
    paths = [Path(chosen)] if chosen else sorted(Path("/var/log").rglob("*.log"))
    lines = [line for path in paths if os.access(path, os.R_OK) for line in path.read_bytes().splitlines()]
    if sum(map(len, lines)) < SAMPLE_BYTES_MIN:
        pytest.skip("There is under 500 kB of logs in /var/log: set BENCH_LOG_FILE to a log file.")
    return lines


@shared
def cold(bench):
    lines = log_lines()
    sample = b"\n".join(lines) + b"\n"
    copies = max(1, bench.scaled(RAW_BYTES) // len(sample))
    with bench.fresh(config="stream.compress_after = 1") as broker:
        name = bench.name()
        for server in broker, bench.peer:
            command = [*bench.tailrace, "publish", f"{name}-0", "--uri", server.stream_uri]
            subprocess.run(command, input=sample * copies, check=True, capture_output=True)

        def stored_bytes():
            logs = broker.data_dir.glob("stores/*/logs/**/*")
            return sum(path.stat().st_size for path in logs if path.is_file())

        def is_settled():
            before = stored_bytes()
            time.sleep(4)
            return stored_bytes() == before < len(sample) * copies

        eventually(is_settled, seconds=120)
        messages = int(len(lines) * copies / bench.scale)  # `load` scales it again.
        rate = max(bench.load(broker, name, f"stream-replay n={messages}") for _ in range(3))
        stored = stored_bytes()
        uncached = [replay_uncached(bench, server, name, messages)["rate"] for server in (broker, bench.peer)]
    packed = zstd.compress(sample)
    unpack_seconds = min(seconds(zstd.decompress, packed) for _ in range(20))
    return {
        "uncached": uncached,
        "size": (stored / 1e6, len(sample) * copies / 1e6),
        "replay": (rate / len(lines) * len(sample) / 1e6, len(sample) / unpack_seconds / 1e6),
    }


@row("cold-size", 3, "MB", against="the raw lines", once=True)
def size(bench):
    return cold(bench)["size"]


@row("cold-replay", 0.5, "MB/s", against="zstandard alone", once=True)
def replay(bench):
    return cold(bench)["replay"]


@row("cold-replay-uncached", 2, against="RabbitMQ, which does not compress; both past the page cache", once=True)
def uncached(bench):
    return cold(bench)["uncached"]
