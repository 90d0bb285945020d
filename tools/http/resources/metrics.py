"""The paths that Prometheus scrapes. The API's own listeners serve them too, always behind a login."""

from dataclasses import replace
from functools import partial
from typing import Final

from starlette.responses import Response

from ....streams.settings import Settings
from ..call import Call
from ..routes import MONITOR, PUBLIC, Route

_CONTENT_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"


async def _scrape(endpoint: str, call: Call) -> Response:
    from ..metrics import Scrape  # A broker that nobody scrapes does without the library.

    scrape = Scrape(call.api)
    async with call.api.scraping:
        if endpoint == "detailed":
            # A family that only RabbitMQ has adds nothing: an error would cost the scrape its other families.
            await scrape.add_detailed(set(call.query.getlist("family")), call.query.getlist("vhost"))
        else:
            await scrape.add_everything(endpoint == "per-object" or call.broker.settings.metrics_per_object)
        return Response(await scrape.text(), media_type=_CONTENT_TYPE)


ROUTES = [
    Route("GET", "/metrics", MONITOR, partial(_scrape, "aggregated")),
    Route("GET", "/metrics/per-object", MONITOR, partial(_scrape, "per-object")),
    Route("GET", "/metrics/detailed", MONITOR, partial(_scrape, "detailed")),
]


def routes_alone(settings: Settings) -> list[Route]:
    """For a listener that serves only metrics."""
    rule = MONITOR if settings.metrics_need_login else PUBLIC
    return [replace(route, path=route.path.replace("/metrics", settings.metrics_path), rule=rule) for route in ROUTES]
