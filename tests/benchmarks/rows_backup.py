"""Taking a backup."""

import shutil
import subprocess

from .harness import row, seconds


@row("backup-500-mb", 0.2, unit="s", against="cp and sync of the same files, with no checks and no HTTP")
def backup(bench):
    folder, copied = bench.scratch / bench.name(), bench.scratch / bench.name()
    with bench.fresh() as broker:
        bench.load(broker, "events", "stream-publish n=500000 size=1000 batch=100 window=10000")
        command = [*bench.tailrace, "backup", folder, "--uri", broker.http_url]
        ours = seconds(subprocess.run, command, check=True, capture_output=True)
        command = ["sh", "-c", 'cp -r "$0" "$1" && find "$1" -exec sync {} +', broker.data_dir, copied]
        reference = seconds(subprocess.run, command, check=True)
    shutil.rmtree(folder)
    shutil.rmtree(copied)
    return ours, reference
