"""The listeners' certificates, which are loaded again whenever their files change."""

import logging
import os
import ssl
from dataclasses import dataclass, field
from typing import Final

import trio

from ..streams.network import Listener
from .config.syntax import ConfigError

VERSIONS: Final = {"tlsv1.2": ssl.TLSVersion.TLSv1_2, "tlsv1.3": ssl.TLSVersion.TLSv1_3}
CHECK_SECONDS: Final = 1.0
_CRL_FLAGS: Final = {"false": 0, "peer": ssl.VERIFY_CRL_CHECK_LEAF, "true": ssl.VERIFY_CRL_CHECK_CHAIN}

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TlsOptions:
    certfile: str
    keyfile: str | None = None
    password: str = field(default="", repr=False)
    cacertfile: str | None = None
    verify_peer: bool = False
    fail_if_no_peer_cert: bool = True
    crl_check: str = "false"
    versions: tuple[str, ...] = tuple(VERSIONS)
    ciphers: tuple[str, ...] = ()
    honor_cipher_order: bool = True

    @property
    def files(self) -> list[str]:
        return [path for path in (self.certfile, self.keyfile, self.cacertfile) if path]


class Certificates:
    """Keeps `context`, and that of each listener that it serves, current. Open connections are left alone."""

    def __init__(self, options: TlsOptions, is_client: bool = False) -> None:
        self._listeners: list[Listener] = []
        self._is_client = is_client
        self._options = options
        self._stamps = self._read_stamps()
        self.context = _load(options, is_client)

    def serve(self, listener: Listener) -> None:
        listener.tls = self.context
        self._listeners.append(listener)

    async def watch(self) -> None:
        while True:
            await trio.sleep(CHECK_SECONDS)
            stamps = await trio.to_thread.run_sync(self._read_stamps)
            if stamps == self._stamps:
                continue
            self._stamps = stamps
            try:
                self.context = await trio.to_thread.run_sync(_load, self._options, self._is_client)
            except ConfigError as error:  # Often a renewal half done, and the next change mends it.
                logger.warning("%s The earlier certificate stays in use.", error)
                continue
            for listener in self._listeners:
                listener.tls = self.context
            logger.info("Loaded %s again.", ", ".join(self._options.files))

    def _read_stamps(self) -> list[tuple[int, int, int]]:
        try:
            return [(stat.st_ino, stat.st_ctime_ns, stat.st_size) for stat in map(os.stat, self._options.files)]
        except OSError:
            return []


def _load(options: TlsOptions, is_client: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT if is_client else ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = min(VERSIONS[name] for name in options.versions)
    context.maximum_version = max(VERSIONS[name] for name in options.versions)
    context.options |= ssl.OP_NO_RENEGOTIATION
    if not options.honor_cipher_order:
        context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
    if options.verify_peer:
        context.verify_mode = ssl.CERT_REQUIRED if options.fail_if_no_peer_cert else ssl.CERT_OPTIONAL
        context.verify_flags |= _CRL_FLAGS[options.crl_check]
    try:
        problem = f"Cannot use the certificate {options.certfile} with the key {options.keyfile or options.certfile}"
        # With no password at all, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(options.certfile, options.keyfile, lambda: options.password)
        if options.cacertfile:
            problem = f"Cannot read the authorities in {options.cacertfile}"
            context.load_verify_locations(options.cacertfile)
        for is_tls_1_3, choose in ((False, context.set_ciphers), (True, getattr(context, "set_ciphersuites", None))):
            if ciphers := [name for name in options.ciphers if name.startswith("TLS_") == is_tls_1_3]:
                problem = f"Cannot use the ciphers {', '.join(ciphers)}"
                if choose is None:
                    raise ConfigError(f"{problem}: choosing the suites of TLS 1.3 takes Python 3.15.")
                choose(":".join(ciphers))
    except ssl.SSLError as error:
        reason = getattr(error, "reason", None)
        cause = reason.lower().replace("_", " ") if reason else "it is not in a known form, or the password is wrong"
        raise ConfigError(f"{problem}: {cause}.") from None
    except OSError as error:
        raise ConfigError(f"{problem}: {error.strerror}.") from None
    return context
