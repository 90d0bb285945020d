"""Brokers whose memory and CPU time are watched while a test passes their limits."""

import contextlib
import re
import resource
from pathlib import Path

import psutil
import pytest

from support.amqp import Wire
from support.servers import BrokerProcess

# Connections together may hold a quarter of the memory: 100 MB.
CONFIG = """
total_memory_available_override_value = 400MB
vm_memory_high_watermark.relative = 1.0
frame_max = 4194304
"""


class CappedBroker(BrokerProcess):
    def start(self):
        super().start()
        # A failing test must not take the machine.
        psutil.Process(self.pid).rlimit(resource.RLIMIT_DATA, (2**31, 2**31))

    @contextlib.contextmanager
    def within(self, megabytes=30, cpu_seconds=3):
        """The block may raise the broker's memory by that much at its peak, and must leave it serving."""
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")
        peak, spent = self._peak_megabytes(), self._cpu_seconds()
        yield
        with Wire(self):
            assert self._peak_megabytes() - peak < megabytes
            assert self._cpu_seconds() - spent < cpu_seconds

    def _peak_megabytes(self):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) / 1000

    def _cpu_seconds(self):
        return psutil.Process(self.pid).cpu_times().user


@pytest.fixture(scope="session")
def capped(tmp_path_factory):
    with CappedBroker(tmp_path_factory.mktemp("capped"), config=CONFIG) as server:
        yield server


@pytest.fixture
def roomy(tmp_path):
    with CappedBroker(tmp_path, config="total_memory_available_override_value = 4GB") as server:
        yield server
