"""Run simulator seeds: `python -m simulator`, from tests/."""

import gc
import itertools
import math
import random
import signal
import sys
import time
import traceback
from collections import Counter

import click

from simulator.cluster.world import ClusterWorld
from simulator.world import World, simulate

SEED_CPU_SECONDS_MAX = 30


def spinning(*_):
    raise TimeoutError(f"The seed has taken {SEED_CPU_SECONDS_MAX} s of CPU.")


@click.command(help=__doc__)
@click.option("--first", type=int, help="The first seed. The default is a random one.")
@click.option("--seeds", type=int, help="Stop after this many.")
@click.option("--minutes", type=float, default=math.inf, help="Stop after this long.")
@click.option("--failures", type=int, default=1, help="Stop after this many seeds have failed.")
@click.option("--cluster", is_flag=True, help="Simulate a cluster, not single nodes.")
def main(cluster, first, seeds, minutes, failures):
    first = random.randrange(10**9) if first is None else first
    deadline, counts, failed, done = time.monotonic() + 60 * minutes, Counter(), [], 0
    signal.signal(signal.SIGVTALRM, spinning)
    gc.freeze()
    try:
        for seed in itertools.islice(itertools.count(first), seeds):
            signal.setitimer(signal.ITIMER_VIRTUAL, SEED_CPU_SECONDS_MAX)
            try:
                counts += simulate(seed, ClusterWorld if cluster else World).counts
            except Exception:
                traceback.print_exc()
                failed.append(seed)
            done += 1
            if done % 500 == 0:
                print(f"{done:,} seeds, {len(failed)} failed", flush=True)
            if len(failed) >= failures or time.monotonic() > deadline:
                break
    finally:
        print(", ".join(f"{count:,} {name}" for name, count in sorted(counts.items())))
        print(f"{done:,} seeds from {first} in {time.process_time():.0f} s of CPU. Failed: {failed or 'none'}")
    sys.exit(bool(failed))


main()
