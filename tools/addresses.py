"""Where a running broker listens, in the forms that clients take."""

from urllib.parse import quote


class Addresses:
    """`ports` maps each listener (`stream`, `amqp`, `http`, or one of those and `+tls`) to its port."""

    def __init__(self, ports: dict[str, int], user: str = "guest", password: str = "guest", vhost: str = "/") -> None:
        self.host = "127.0.0.1"
        self.ports = ports
        self.user = user
        self.password = password
        self.vhost = vhost

    @property
    def stream_port(self) -> int:
        return self.ports["stream"]

    @property
    def amqp_port(self) -> int:
        return self.ports["amqp"]

    @property
    def http_port(self) -> int:
        return self.ports["http"]

    @property
    def stream_uri(self) -> str:
        # Every client reads an empty path as the virtual host "/", but rbfly does not decode %2F.
        return self._uri("rabbitmq-stream", self.stream_port, "" if self.vhost == "/" else self.vhost)

    @property
    def amqp_uri(self) -> str:
        return self._uri("amqp", self.amqp_port, self.vhost)

    @property
    def http_url(self) -> str:
        return f"http://{join_address(self.host, self.http_port)}"

    def _uri(self, scheme: str, port: int, vhost: str) -> str:
        user, password, vhost = (quote(part, safe="") for part in (self.user, self.password, vhost))
        return f"{scheme}://{user}:{password}@{join_address(self.host, port)}/{vhost}"


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
