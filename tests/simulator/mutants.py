"""Show that the simulator has teeth: `python -m simulator.mutants [PATTERN]`, from tests/.

Each mutant is the source with one sync removed, or one rule of order broken. Seeds run until one fails. The syncs are
found in the source, so a new one is covered at once. It needs the interpreted package.
"""

import ast
import importlib.machinery
import multiprocessing
import sys
from pathlib import Path
from typing import NamedTuple

import click
import pytest

ROOT = Path(__file__).resolve().parents[2]
SYNCING_FILES = ["flush", "journal", "recovery", "rewrite", "snapshot"]
"""The others sync for a backup, for a repair, or to have freed blocks handed out. Other tests cover those."""


class Mutant(NamedTuple):
    name: str
    path: str
    old: str
    new: str


def _swap(name, path, first, second):
    return Mutant(name, path, first + second, second + first)


ORDERS = [
    Mutant("no sync of the folder of logs", "segments/flush.py", "*folders, LOGS_FOLDER]", "*folders]"),
    Mutant(
        "a confirm comes before the commit",
        "streams/commit.py",
        "self._after_commit.append(callback)\n",
        "self.turns.later(callback)\n",
    ),
    Mutant(
        "a confirm rides on the round that is being written",
        "streams/commit.py",
        "callbacks, self._after_sealed = self._after_sealed, []",
        "callbacks, self._after_sealed, self._after_commit = self._after_sealed + self._after_commit, [], []",
    ),
    _swap(
        "the journal comes before the segments that it names",
        "segments/store.py",
        "        if sealed.flushes:\n            write_flushes(self.reserve, sealed.flushes)\n",
        "        if sealed.number:\n            self.journal.append(sealed.number, sealed.issued, sealed.encoded)"
        "  # The commit point.\n",
    ),
    _swap(
        "the snapshot comes before the buffered records",
        "segments/checkpoint.py",
        "        write_flushes(disk, self.flushes)\n",
        "        write_snapshot(disk, snapshot)\n",
    ),
    Mutant(
        "a snapshot is renamed before it is synced",
        "segments/snapshot.py",
        "        disk.sync(DRAFT_PATH)\n        disk.rename(DRAFT_PATH, path)\n",
        "        disk.rename(DRAFT_PATH, path)\n    for path in PATHS:\n        disk.sync(path)\n",
    ),
    Mutant(
        "the journal is reused before its checkpoint is written",
        "streams/commit_loop.py",
        "            if self._checkpoint is None:\n",
        "            if True:\n",
    ),
    Mutant(
        "recovery reuses the journal of an interrupted checkpoint",
        "segments/recovery.py",
        "if replay.generation > start.generation:",
        "if False:",
    ),
    Mutant(
        "the witness leads the journal",
        "segments/journal.py",
        "        disk.write(path, position, [",
        "        witness.write_witness(disk, round_number, self._ceiling, self.salt)\n"
        "        disk.write(path, position, [",
    ),
    Mutant(
        "recovery trusts pages that a failed sync left",
        "segments/recovery.py",
        "        disk.write(file.path, entry.start, [file.claimed_at(entry.start)])\n",
        "",
    ),
    Mutant(
        "a sync succeeds after a failed one",
        "segments/sync_guard.py",
        "                self._failures[path] = error\n",
        "",
    ),
    Mutant(
        "the old segment goes before the swap is committed",
        "streams/commit.py",
        "            self.store.change(log, change)\n",
        "            disk.remove(segment.path)\n            self.store.change(log, change)\n",
    ),
    Mutant(
        "a log's files go before its deletion is committed",
        "segments/store.py",
        "        log.dropped = True\n",
        "        log.dropped = True\n        self.remove_files([each.path for each in log.segments])\n",
    ),
    Mutant(
        "files are removed beside a checkpoint",
        "streams/commit_loop.py",
        "            self._chores.set()\n        if (need",
        "            store.remove_files(store.take_garbage())\n        if (need",
    ),
    Mutant(
        "a publisher's sequence is committed a round after its messages",
        "streams/stream.py",
        "self.sequences.save(name)\n",
        "self.commits.after_commit(lambda name=name: self.sequences.save(name))\n",
    ),
    Mutant(
        "acknowledgements are committed a round after what they go with",
        "amqp_bridge/queues/lane.py",
        "            self.store_settled(settling)\n",
        "            self.commits.after_commit(lambda: self.store_settled(settling))\n",
    ),
]


def syncs():
    for path in (f"segments/{name}.py" for name in SYNCING_FILES):
        source = (ROOT / path).read_text()
        lines = source.splitlines(keepends=True)
        for node in ast.walk(ast.parse(source)):
            call = node.value if isinstance(node, ast.Expr) else None
            if isinstance(call, ast.Call) and getattr(call.func, "attr", "") in ("sync", "sync_folder"):
                before = "".join(lines[: node.lineno - 1])
                old, new = before + lines[node.lineno - 1], before + " " * node.col_offset + "pass\n"
                yield Mutant(f"no {ast.unparse(call)} at {path}:{node.lineno}", path, old, new)


def mutated(mutant):
    path = ROOT / mutant.path
    source = path.read_text()
    assert source.count(mutant.old) == 1, f"{mutant.path} has changed: update the mutant '{mutant.name}'"
    return compile(source.replace(mutant.old, mutant.new), path, "exec")


def hunt(mutant, seeds):
    """In a process of its own, which has not imported the package yet. Its status is 0 if a seed failed."""
    target, loader = (ROOT / mutant.path).resolve(), importlib.machinery.SourceFileLoader
    code, get_code = mutated(mutant), loader.get_code
    loader.get_code = lambda self, name: code if Path(self.path).resolve() == target else get_code(self, name)
    from simulator.world import simulate

    for seed in range(seeds):
        try:
            simulate(seed)
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            print(f"noticed   {mutant.name}\n          by seed {seed}: {repr(error)[:110]}", flush=True)
            return
    if pytest.main(["-xqq", "--tb=no", str(ROOT / "tests/segments")]) == pytest.ExitCode.TESTS_FAILED:
        print(f"noticed   {mutant.name}\n          by no seed, but by a test in tests/segments", flush=True)
        return
    sys.exit(f"SURVIVED  {mutant.name}")


@click.command(help=__doc__)
@click.argument("patterns", nargs=-1)
@click.option("--seeds", default=2000, show_default=True, help="Give a mutant up after this many.")
def main(patterns, seeds):
    mutants = [each for each in [*syncs(), *ORDERS] if any(pattern in each.name for pattern in patterns or [""])]
    missed = 0
    for mutant in mutants:
        process = multiprocessing.get_context("fork").Process(target=hunt, args=(mutant, seeds))
        process.start()
        process.join()
        missed += process.exitcode != 0
    print(f"{len(mutants) - missed} of {len(mutants)} mutants were noticed.")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
