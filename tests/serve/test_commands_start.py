"""Commands start quickly, because they load only what they use."""

import subprocess
import sys


def test_commands_that_call_a_broker_do_not_load_one():
    script = """if True:
        import sys
        from tailrace.tools.cli import ctl, federation, groups, mirror, publish, queues, replay, shovel, streams
        print("tailrace.streams.broker" in sys.modules)
    """
    assert subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, check=True).stdout == b"False\n"
