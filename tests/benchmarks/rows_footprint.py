"""Time to start, memory and descriptors, and that none of them grows with what is stored."""

import os
import resource
import statistics
import time

from .harness import memory_mb, row, seconds, shared

MESSAGES_IN_500_MB = 500_000


@row("footprint-start", 1, "s", against="the limit")
def start(bench):
    with bench.fresh() as broker:
        broker.stop()
        return seconds(broker.start), 0.5


@row("footprint-idle", 1, "MB", against="the limit", once=True)
def idle(bench):
    with bench.fresh() as broker:
        time.sleep(2)
        return memory_mb(broker), 60


@shared
def with_stored(bench, messages):
    """The cost of a restart after kill -9, of a seek, and of a replay, with `messages` of 1,000 bytes stored."""
    with bench.fresh() as broker:
        bench.load(broker, "big", f"stream-publish n={messages} size=1000 batch=100 window=10000")
        restarts, seeks = [], []
        for eighth in range(1, 8):
            broker.kill()
            restarts.append(seconds(broker.start))
            seeks.append(1000 / bench.load(broker, "big", f"stream-replay n=1 offset={messages * eighth // 8}"))
        before = memory_mb(broker)
        bench.load(broker, "big", f"stream-replay n={messages}")
        added = memory_mb(broker, "VmHWM") - before
    return {"restart": statistics.median(restarts), "seek": statistics.median(seeks), "replay": added}


# Equal times would give 1; the target leaves room for noise.
@row("footprint-restart-5GB", 0.8, "s", against="500 MB stored", once=True)
def restart(bench):
    return [with_stored(bench, MESSAGES_IN_500_MB * times)["restart"] for times in (10, 1)]


@row("footprint-seek-5GB", 0.8, "ms", against="500 MB stored", once=True)
def seek(bench):
    return [with_stored(bench, MESSAGES_IN_500_MB * times)["seek"] for times in (10, 1)]


@row("footprint-replay-5GB", 1, "MB", against="the limit on added memory", once=True)
def replay(bench):
    return with_stored(bench, MESSAGES_IN_500_MB * 10)["replay"], 50


@row("footprint-10000-streams", 1, "files", against="the limit, enforced", once=True)
def many_streams(bench):
    limit = 1024
    with bench.fresh(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))) as broker:
        bench.load(broker, "many", "stream-spread n=10000 size=100")
        broker.kill_and_restart()  # Recovery gives every stream its files.
        bench.load(broker, "many", "stream-spread n=10000 size=100")
        bench.load(broker, "many", "stream-replay n=1")
        return len(os.listdir(f"/proc/{broker.pid}/fd")), limit
