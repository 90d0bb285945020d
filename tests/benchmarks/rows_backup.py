"""Taking a backup, restoring it, and checking the result."""

import shutil
import subprocess

from .harness import row, seconds, shared

AREA = "Tools"
COPYING = "cp and sync of the same files, with no checks and no HTTP"


@shared
def times(bench):
    folder = bench.scratch / bench.name()

    def run(*command):
        return seconds(subprocess.run, command, check=True, capture_output=True)

    with bench.fresh() as broker:
        bench.load(broker, "events", "stream-publish n=500000 size=1000 batch=100 window=10000")
        result = {
            "backup": run(*bench.tailrace, "backup", folder / "backup", "--uri", broker.http_url),
            "copy": run("sh", "-c", 'cp -r "$0" "$1" && find "$1" -exec sync {} +', broker.data_dir, folder / "copy"),
            "restore": run(*bench.tailrace, "restore", folder / "backup", "--data-dir", folder / "data"),
            "verify": run(*bench.tailrace, "verify", "--data-dir", folder / "data"),
        }
    shutil.rmtree(folder)
    return result


for job in "backup", "restore", "verify":
    row(f"{job}-500-mb", 0.2, "s", COPYING, once=True)(lambda bench, job=job: (times(bench)[job], times(bench)["copy"]))
