"""Reading configuration files."""

import dataclasses
import re
from pathlib import Path

import pytest

from tailrace.streams.settings import Settings
from tailrace.tools.config import engine, values
from tailrace.tools.config.listeners import Overrides
from tailrace.tools.config.load import load_config
from tailrace.tools.config.syntax import ConfigError


@pytest.fixture
def load(tmp_path):
    def read(text, bind=None, offset=0, **ports):
        path = tmp_path / "rabbitmq.conf"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path, Overrides(bind, ports, offset))

    return read


def listeners(config):
    return [f"{at.protocol}{'+tls' if at.tls else ''} {at.host} {at.port}" for at in config.endpoints]


def test_an_empty_file_gives_the_defaults(load):
    config = load("")
    assert config.settings == Settings()
    assert listeners(config) == ["stream 127.0.0.1 5552", "amqp 127.0.0.1 5672", "http 127.0.0.1 15672"]
    assert (config.chain, config.notices) == ([("internal", "internal")], [])


@pytest.mark.parametrize(
    "text",
    [
        "default_user = zoë\ndefault_pass = a b=c\n",
        "\ufeffdefault_user = zoë\r\n\r\ndefault_pass = a b=c\r\n",
        "  \t\n# who\n\tdefault_user=zoë   # she\n   default_pass =   'a b=c'  ",
        "\xa0default_user\xa0=\xa0zoë\xa0\n\xa0\ndefault_pass = a b=c\nloopback_users.guest = TRUE",
        "default_user = old\ndefault_user = zoë\ndefault_pass = '''\na b=c\n'''\n",
    ],
)
def test_files_as_people_save_them(load, text):
    assert load(text).settings == Settings(default_user="zoë", default_pass="a b=c")


def test_quotes_includes_and_variables(load, tmp_path, monkeypatch):
    monkeypatch.setenv("WHO", "admin")
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/20.conf").write_text("cluster_name = second")
    (tmp_path / "conf.d/10.conf").write_text("cluster_name = first\ndefault_user = $(WHO)\ndefault_pass = a")
    settings = load("include conf.d/*.conf\ndefault_pass = 'a#$(WHO)'").settings
    assert (settings.default_user, settings.default_pass, settings.cluster_name) == ("admin", "a#$(WHO)", "second")
    assert load_config(tmp_path / "conf.d", Overrides(None, {}, 0)).settings.cluster_name == "second"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n\ndefault_usr = a", "line 3: unknown key default_usr. The nearest known key is default_user."),
        ("a = '''\n\n'''\nsecret", "line 4: expected `key = value`."),
        ("listener.tcp.1 = 1", "The nearest known key is listeners.tcp.1."),
        ("default_pass = se#cret", "line 1: a # would cut the value of default_pass short"),
        ("default_pass = 'secret", "the quotes around the value of default_pass do not match"),
        ('default_pass = "secret"', "the quotes around the value of default_pass would be part of it"),
        ("default_user = app", "give default_pass too"),
        ("default_permissions.read = (", "not a valid regular expression"),
        ("default_pass =", "default_pass has no value"),
        ("default_pass = $(NO_SUCH_VARIABLE)", "the environment variable NO_SUCH_VARIABLE is not set"),
        ("stream.heartbeat = soon", "line 1: stream.heartbeat: expected a whole number from 1 to 65535, not 'soon'."),
        ("listeners.tcp.1 = 70000", "from 0 to 65535"),
        ("listeners.tcp = 5672", "as in listeners.tcp.1"),
        ("disk_free_limit.absolute = 5 parsecs", "expected a size"),
        ("include rabbitmq.conf", "includes itself"),
        ("include other.conf", "line 1: there is no file"),
        ("default_user = zoë".encode("utf-16"), "is not UTF-8 text"),
        ("listeners.ssl.default = 5671", "line 1: a TLS listener needs ssl_options.certfile"),
        ("ssl_options.certfile = /no/such.pem", "there is no file /no/such.pem"),
        (f"ssl_options.certfile = {__file__}\nssl_options.verify = verify_peer", "needs ssl_options.cacertfile"),
        (f"ssl_options.certfile = {__file__}\nssl_options.fail_if_no_peer_cert = true", "needs ssl_options.verify"),
        ("ssl_options.versions.1 = tlsv1", "expected tlsv1.2 or tlsv1.3"),
        ("\nmanagement.listener.ssl = true", "line 2: a TLS listener needs ssl_options.certfile"),
        ("management.path_prefix = /a b", "expected a path"),
        ("cluster_formation.dns.hostname = mq", "cannot be honoured, as a cluster is formed with --etcd"),
        ("proxy_protocol = true", "line 1: proxy_protocol cannot be honoured"),
        ("auth_backends.1 = http", "expected internal or ldap"),
        ("auth_backends.1 = ldap", "needs auth_ldap.servers.1"),
        ("auth_backends.1.authz = internal", "auth_backends.1.authn is missing"),
        ("auth_ldap.user_dn_pattern = cn=admin", "must hold ${username}"),
        ("auth_ldap.other_bind.user_dn = cn=admin", "both its .user_dn and its .password"),
        ("auth_ldap.queries.vhost_access = {in_group, ", "ends too early"),
        ("auth_ldap.queries.vhost_access = {constant, maybe}", "{constant, maybe} is not a query"),
        ('auth_ldap.queries.vhost_access = {exists, "ou=${name}"}', "has no variable name"),
        ("auth_ldap.queries.tags = {constant, true}", "expected a list of {tag, query}"),
    ],
)
def test_mistakes_are_named(load, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)) as refusal:
        load(text)
    assert "secret" not in str(refusal.value)


def test_keys_that_only_tune_erlang_draw_a_notice(load):
    [notice] = load("\nnum_acceptors.tcp = 10").notices
    assert notice.endswith("line 2: num_acceptors.tcp has no effect, as it only tunes Erlang.")


@pytest.mark.parametrize(
    ("text", "expected"), [("123", 123), ("50MB", 50_000_000), ("1.5GB", 1_500_000_000), ("2 GiB", 2**31), ("4k", 4096)]
)
def test_sizes(text, expected):
    assert values.size(text) == expected


def test_the_command_line_goes_before_the_file_and_the_offset_moves_only_defaults(load):
    text = "listeners.tcp.a = 10.0.0.1:6000\nlisteners.tcp.b = ::1:6001\nmanagement.tcp.port = 80"
    from_file = ["stream 127.0.0.1 5562", "amqp 10.0.0.1 6000", "amqp ::1 6001", "http 127.0.0.1 80"]
    assert listeners(load(text, offset=10)) == from_file
    assert listeners(load(text, bind="::", amqp=7)) == ["stream :: 5552", "amqp :: 7", "http :: 80"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("management.listener.port = 80\nmanagement.listener.ssl = false", ["http 127.0.0.1 80"]),
        ("management.listener.port = 80\nmanagement.tcp.port = 81", ["http 127.0.0.1 81"]),
        (
            "management.listener.ip = ::\nmanagement.listener.port = 443\nmanagement.listener.ssl = true\n"
            f"management.listener.ssl_opts.certfile = {__file__}\nmanagement.listener.server.compress = true",
            ["http+tls :: 443"],
        ),
        (
            f"prometheus.tcp.listener = none\nprometheus.ssl.port = 91\nprometheus.ssl.certfile = {__file__}",
            ["http 127.0.0.1 15672", "prometheus+tls 127.0.0.1 91"],
        ),
        (
            "prometheus.tcp.ip = ::\nprometheus.tcp.idle_timeout = 9\nssl_options = none\nproxy_protocol = false",
            ["http 127.0.0.1 15672", "prometheus :: 15692"],
        ),
    ],
)
def test_http_listeners(load, text, expected):
    assert listeners(load(text))[2:] == expected


def test_a_node_with_only_tls(load):
    config = load(f"""
        ssl_options.certfile = {__file__}
        listeners.tcp = none
        listeners.ssl.default = 5671
        stream.listeners.tcp = none
        stream.listeners.ssl.1 = 5551
        management.ssl.port = 15671
    """)
    assert listeners(config) == ["stream+tls 127.0.0.1 5551", "amqp+tls 127.0.0.1 5671", "http+tls 127.0.0.1 15671"]


@pytest.mark.parametrize(
    ("text", "users"),
    [("loopback_users = none", ()), ("loopback_users.guest = false", ()), ("loopback_users.a = true", ("guest", "a"))],
)
def test_loopback_users(load, text, users):
    assert load(text).settings.loopback_users == users


def test_each_engine_key_sets_a_setting_and_is_documented():
    manual = "".join(page.read_text() for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
    assert {field for field, _ in engine.KEYS.values()} <= {field.name for field in dataclasses.fields(Settings)}
    assert [key for key in engine.KEYS if f"`{key}`" not in manual] == []
