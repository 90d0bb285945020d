"""The last hour, as one list of values for each measure."""

from ..call import Call, Json
from ..history import Load
from ..routes import SEE, listings
from ..slices import map_politely


async def _history(call: Call) -> Json:
    history, since_ms = call.api.history, call.option("since", 0)
    moments = [moment for moment in history.moments if moment.time_ms > since_ms]
    times_ms = [moment.time_ms for moment in moments]
    totals = [[0.0] * len(times_ms) for _ in Load._fields]

    def add(loads: list[Load]) -> None:
        for total, values in zip(totals, zip(*loads, strict=True), strict=False):
            if any(values):
                total[:] = [round(a + b, 1) for a, b in zip(total, values, strict=True)]

    await map_politely(lambda vhost: add(history.loads(vhost, times_ms)), call.vhosts)
    shown: Json = {"time_ms": times_ms, **dict(zip(Load._fields, totals, strict=True))}
    if call.user.has_tag("monitoring"):
        for name in ("memory_bytes", "disk_free_bytes", "sync_ms"):
            shown[name] = [getattr(moment, name) for moment in moments]
    return shown


ROUTES = listings("/api/history", SEE, _history)
