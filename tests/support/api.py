"""The HTTP API of a broker, for tests."""

import contextlib
import json
from urllib.parse import quote

import httpx

from tailrace.streams.access.passwords import RABBITMQ_DEFAULT, make_hash

PASSWORD = "secret"


class Api:
    """Each method takes a path under /api/, checks the status (any success unless given) and returns the JSON."""

    def __init__(self, server):
        self.http = httpx.Client(
            base_url=f"{server.http_url}/api/", auth=("guest", "guest"), timeout=60, trust_env=False, verify=False
        )
        self._users = []

    def call(self, method, path, body=None, status=None, user=None, **query):
        auth = {"auth": (user, PASSWORD)} if user else {}
        response = self.http.request(method, path, json=body, params=query or None, **auth)
        assert response.status_code == status if status else response.is_success, (method, path, response.text)
        return response.json() if response.content else None

    def get(self, path, **options):
        return self.call("GET", path, **options)

    def put(self, path, body=None, **options):
        return self.call("PUT", path, body or {}, **options)

    def post(self, path, body=None, **options):
        return self.call("POST", path, body or {}, **options)

    def delete(self, path, **options):
        return self.call("DELETE", path, **options)

    def add_user(self, name, tags="management", vhost=None, configure=".*", write=".*", read=".*"):
        """A user with `PASSWORD`, under a hash that is quick to check."""
        self.put(f"users/{name}", {"password_hash": make_hash(PASSWORD.encode(), RABBITMQ_DEFAULT).text, "tags": tags})
        self._users.append(name)
        if vhost is not None:
            self.put(
                f"permissions/{quote(vhost, safe='')}/{name}", {"configure": configure, "write": write, "read": read}
            )
        return name

    def load(self, vhost, queue, *messages):
        """Add bodies, or lines of a dump, to a queue or stream."""
        lines = "\n".join(json.dumps(each if isinstance(each, dict) else {"body": each}) for each in messages)
        self.http.post(f"queues/{vhost}/{quote(queue, safe='')}/messages", content=lines).raise_for_status()

    def browse(self, vhost, queue, query=None):
        response = self.http.get(f"queues/{vhost}/{quote(queue, safe='')}/messages", params=query).raise_for_status()
        return [json.loads(line) for line in response.content.splitlines()]

    def bodies(self, vhost, queue, query=None):
        return [line["body"] for line in self.browse(vhost, queue, query)]

    def dead_letters(self, vhost, queue, dead, *messages, **arguments):
        """Make two queues, and let these messages die in the first so that they land in the second."""
        self.put(f"queues/{vhost}/{dead}")
        arguments |= {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead}
        self.put(f"queues/{vhost}/{queue}", {"arguments": arguments})
        for message in messages:
            self.load(vhost, queue, message)
            self.post(f"queues/{vhost}/{queue}/get", {"count": 1, "ackmode": "reject_requeue_false"})

    @contextlib.contextmanager
    def vhost(self, name):
        self.put(f"vhosts/{name}")
        try:
            yield name
        finally:
            self.http.delete(f"vhosts/{name}")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with contextlib.closing(self.http):
            if self._users:
                self.post("users/bulk-delete", {"users": self._users})
