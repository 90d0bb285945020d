"""kill -9 a real broker again and again under every workload of the simulator: `python -m soak.kills`, from tests/."""

from random import Random, randrange

import click
import trio

from simulator.world import LINKED, LOCAL
from soak.process_site import ProcessSite, command_option, stop_and_check_files, temporary_broker

CYCLES_PER_AUDIT = 10
PATIENCE_SECONDS = 600


async def kill_under_load(server, cycles, seed):
    """Return how many messages were accounted for."""
    dice, site, total = Random(seed), ProcessSite(server), 0
    for done in range(0, cycles, CYCLES_PER_AUDIT):
        kinds = enumerate(dict.fromkeys(LOCAL + LINKED))
        workloads = [kind(f"{kind.__name__}-{done}-{number}", dice, site, site, 0.1) for number, kind in kinds]
        for workload in workloads:
            await workload.set_up()
        async with trio.open_nursery() as nursery:
            for client in (client for workload in workloads for client in workload.clients()):
                nursery.start_soon(client)
            for left in reversed(range(min(CYCLES_PER_AUDIT, cycles - done))):
                await _progress(workloads, dice.choice([30, 150, 500]))
                if not left:
                    nursery.cancel_scope.cancel()
                with trio.CancelScope(shield=True):
                    await site.kill_and_restart()
        with trio.fail_after(PATIENCE_SECONDS):
            for workload in workloads:
                total += await workload.audit()
        await site.delete_everything()
        print(f"{min(done + CYCLES_PER_AUDIT, cycles)} kills, {total:,} messages accounted for", flush=True)
    await site.kill_and_restart()
    stop_and_check_files(server)
    return total


async def _progress(workloads, count):
    """Waiting for messages, and not for time, means that a kill finds work under way however slow the machine is."""
    goal = count + sum(len(each.messages.sizes) for each in workloads)
    with trio.fail_after(PATIENCE_SECONDS):
        while sum(len(each.messages.sizes) for each in workloads) < goal:  # noqa: ASYNC110
            await trio.sleep(0.005)


@click.command(help=__doc__)
@click.option("--cycles", default=200, show_default=True)
@click.option("--seed", default=randrange(10**9), help="Chooses the workloads. It does not make a run repeatable.")
@command_option
def main(cycles, seed, command):
    print(f"Seed {seed}")
    with temporary_broker(command) as server:
        trio.run(kill_under_load, server, cycles, seed)
    print("No confirmed message was lost, and no promise broken.")


if __name__ == "__main__":
    main()
