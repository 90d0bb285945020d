"""The console in Chromium, on a broker with 10,000 queues and a stream of ten million messages."""

import statistics

from support.browser import VIEWS, Console, chromium

from .harness import cpu_microseconds, row, seconds, shared
from .rows_catalog import QUEUES, definitions, import_seconds

MESSAGES = 10_000_000
WATCH_SECONDS = 30


@shared
def large(bench):
    """The broker, and the title of each view by its route."""
    with bench.fresh() as broker:
        import_seconds(broker, definitions(range(bench.scaled(QUEUES)), bench.scaled(100)))
        bench.load(broker, "events", f"stream-publish n={MESSAGES} size=20 batch=1000 window=100000")
        bench.load(broker, "events", "stream-groups n=100")
        messages = "Messages in events-0"
        yield (
            broker,
            VIEWS
            | {
                "queues?sort=-messages_ready": "Queues",
                "queues/%2F/queue-0": "queue-0",
                "queues?name=99": "Queues",
                "exchanges/%2F/exchange-0": "exchange-0",
                "routing?exchange=exchange-0&routing_key=key.0": "Routing",
                "vhosts/%2F": "/",
                "streams/%2F/events-0": "events-0",
                f"messages/%2F/events-0?from={bench.scaled(MESSAGES) // 2}": messages,
                "messages/%2F/events-0?from=1s": messages,
                "messages/%2F/events-0?follow=1": messages,
            },
        )


@shared
def logged_in(bench):
    with chromium() as browser:
        console = Console(browser.new_page(), large(bench)[0])
        console.take_session()
        yield console


def open_afresh(console, route, title):
    """Seconds from entering the address in an empty tab until the view is there, with its charts."""
    console.page.goto("about:blank")
    drawn = "() => !document.querySelector('time-chart:empty')"
    return seconds(console.open, route, title) + seconds(console.page.wait_for_function, drawn)


@row("console-slowest-view", 1, "s", "the limit", once=True)
def slowest_view(bench):
    console, views = logged_in(bench), large(bench)[1]
    open_afresh(console, "", "Overview")  # The browser's own start is not the console's.
    times = {route: open_afresh(console, route, title) for route, title in views.items()}
    return max(times.values()), 1, {"the median view": statistics.median(times.values())}


def watch(page):
    """Move the page's clock a second at a time, and let each refresh finish."""
    for _ in range(WATCH_SECONDS):
        page.clock.fast_forward(1000)
        page.wait_for_function("() => !document.body.classList.contains('loading')")


@row(
    "console-cost",
    1,
    "%",
    "the limit on the share of a core that the costliest open view takes",
    once=True,
    patience=300,
)
def cost(bench):
    """The broker's loop has one core, so time spent on the console is throughput lost.

    To a page whose clock stands still a refresh takes no time. So it never backs off, and this is an upper bound.
    """
    console, (broker, views) = logged_in(bench), large(bench)
    console.page.clock.install(time=0)
    console.page.clock.pause_at(60)
    shares = {}
    for route, title in views.items():
        console.open("nowhere", "Not found")
        console.open(route, title)
        shares[route] = cpu_microseconds(broker, watch, console.page) / WATCH_SECONDS / 1e4
    return max(shares.values()), 2, {"the median view": statistics.median(shares.values())}
