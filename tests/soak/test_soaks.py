"""A moment of each long run. `make soak-kills` and `make soak-churn` run them in full."""

import psutil

from soak.churn import check_nothing_is_left, churn
from soak.kills import kill_under_load
from support.programs import eventually


async def test_kills_under_mixed_load_lose_nothing(own_broker):
    assert await kill_under_load(own_broker, 2, seed=0) > 0


async def test_churn_leaves_no_row_file_or_connection(own_broker):
    await churn(own_broker, range(8))
    process = psutil.Process(own_broker.pid)
    eventually(lambda: all(each.status == psutil.CONN_LISTEN for each in process.net_connections()))
    check_nothing_is_left(own_broker)
