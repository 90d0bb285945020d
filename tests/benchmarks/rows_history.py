"""Reading what was published some time ago."""

import time
from pathlib import Path

from support.api import Api

from .harness import row, shared
from .machine import evict

AREA = "History"
MESSAGES = 500_000


@shared
def stored(bench):
    """A stream's name, and for each broker two times in milliseconds while it was being filled."""
    name, spans = bench.name(lasting=True), []
    for server in bench.both:
        since = time.time()
        bench.load(server, name, f"stream-publish n={MESSAGES} size=1000 batch=100 window=10000")
        until = time.time()
        spans.append((int(since * 1000), int((since + 0.8 * (until - since)) * 1000)))  # Messages follow any of these.
    return name, spans


def replay_uncached(bench, server, name, messages):
    if hasattr(server, "data_dir"):
        files = server.data_dir.glob("stores/*/logs/**/*")
    else:
        with Api(server) as api:
            files = Path(api.get("nodes")[0]["db_dir"]).glob(f"stream/*{name}*/*")
    files = [path for path in files if path.is_file()]
    assert files, "the stream's files were not found"
    evict(files)
    return bench.report(server, name, f"stream-replay n={messages}")


@row("history-replay-uncached", 2, "MB/s", limit="cold read")
def uncached(bench):
    return [replay_uncached(bench, server, stored(bench)[0], MESSAGES)["mb_s"] for server in bench.both]


@row("history-seek-by-time", 2)
def seek(bench):
    name, spans = stored(bench)
    return [
        bench.report(server, name, f"stream-seek n=500 since={since} until={until}", source="crowd.c")["rate"]
        for server, (since, until) in zip(bench.both, spans, strict=True)
    ]


@row("history-100-readers", 2, "MB/s", limit="loopback")
def scattered(bench):
    command = f"stream-scatter n={MESSAGES} readers=100"
    return [bench.report(server, stored(bench)[0], command, source="crowd.c")["mb_s"] for server in bench.both]
