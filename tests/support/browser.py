"""The console in a real Chromium."""

import contextlib

from playwright.sync_api import expect, sync_playwright

from .programs import require

PATIENCE_MS = 20_000
VIEWS = {
    "": "Overview",
    "streams": "Streams",
    "groups": "Groups",
    "queues": "Queues",
    "exchanges": "Exchanges",
    "routing": "Routing",
    "links": "Links",
    "connections": "Connections",
    "channels": "Channels",
    "consumers": "Consumers",
    "vhosts": "Virtual hosts",
    "users": "Users",
    "policies": "Policies",
    "definitions": "Definitions",
    "cluster": "Cluster",
}


@contextlib.contextmanager
def chromium():
    """While it is open this thread has an asyncio loop, and can run no other."""
    path = require("chromium", "apt install chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser


class Console:
    """One page. `faults` collects what its scripts throw, what its policy refuses, and requests to other hosts."""

    def __init__(self, page, server):
        self.page, self.url, self.faults = page, server.http_url, []
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", self._note)
        page.on("console", self._check_log)
        page.on("request", self._check_request)

    def _note(self, fault):
        self.faults.append(str(fault))

    def _check_log(self, line):
        if line.type == "error" and not line.text.startswith("Failed to load resource"):
            self._note(line.text)

    def _check_request(self, request):
        if not request.url.removeprefix("blob:").startswith(f"{self.url}/"):
            self._note(request.url)

    def log_in(self, user="guest", password="guest"):
        self.page.get_by_label("User").fill(user)
        self.page.get_by_label("Password").fill(password)
        self.page.keyboard.press("Enter")

    def take_session(self):
        """Log in as guest without the form."""
        assert self.page.request.post(f"{self.url}/api/session", data={"username": "guest", "password": "guest"}).ok

    def open(self, route, title):
        self.page.goto(f"{self.url}/#/{route}")
        self.shows(title)

    def shows(self, title):
        self.page.wait_for_function("title => document.querySelector('h1')?.textContent === title", arg=title)

    def row(self, text):
        return self.page.locator("tbody tr", has_text=text)

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def press(self, button, within=None):
        (within or self.page).get_by_role("button", name=button, exact=True).click()

    def fill(self, button, values):
        """Fill in the open dialog by its labels, and press its button."""
        dialog = self.page.locator("dialog")
        for label, value in values.items():
            field = dialog.locator(f'label:has(> span:text-is("{label}")) > :last-child')
            if field.evaluate("field => field.localName") == "select":
                field.select_option(value)
            elif isinstance(value, bool):
                field.set_checked(value)
            else:
                field.fill(value)
        self.press(button, dialog)

    def submit(self, button, values=None, says=""):
        """Check what the open dialog says, fill it in, and wait until it has done its work."""
        expect(self.page.locator("dialog")).to_contain_text(says)
        self.fill(button, values or {})
        self.page.wait_for_function("() => !document.querySelector('dialog:not(:has(.problem:not(:empty)))')")
        assert self.page.locator("dialog .problem").all_inner_texts() == []
