"""Logins and rights from a real OpenLDAP server."""

import contextlib
import subprocess

import pytest
import trio

from support.certificates import Authority
from support.programs import free_ports, require, serving
from tailrace import open_broker
from tailrace.streams.access.mechanisms import Peer
from tailrace.streams.client import ClientError, connect
from tailrace.streams.errors import AccessRefusedError
from tailrace.tools.config.listeners import Overrides
from tailrace.tools.config.load import load_config

ldap = pytest.importorskip("ldap", reason="pip install python-ldap, which needs libldap-dev and libsasl2-dev")

BASE = "dc=example,dc=org"
ADMIN = f"cn=admin,{BASE}"
PEOPLE = f"ou=people,{BASE}"
GROUPS = f"ou=groups,{BASE}"

# `bind_anon_dn` makes it accept any name with an empty password, as Active Directory does.
SLAPD_CONFIG = """
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/inetorgperson.schema
moduleload back_mdb
allow bind_anon_dn
TLSCertificateFile {authority.certfile}
TLSCertificateKeyFile {authority.keyfile}
database mdb
directory {folder}
suffix "{base}"
rootdn "{admin}"
rootpw admin-password
access to attrs=userPassword by anonymous auth
access to * by users read
"""


def person(name, escaped=None):
    return (
        f"dn: uid={escaped or name},{PEOPLE}\nobjectClass: inetOrgPerson\nuid: {name}\ncn: {name}\nsn: {name}\n"
        f"mail: {name[:3]}@example.org\ntitle: {name}-team\nuserPassword: {name}-password\n"
    )


def group(name, *members):
    return f"dn: cn={name},{GROUPS}\nobjectClass: groupOfNames\n" + "".join(f"member: {dn}\n" for dn in members)


ENTRIES = [
    f"dn: {BASE}\nobjectClass: dcObject\nobjectClass: organization\no: Example\n",
    f"dn: {PEOPLE}\nobjectClass: organizationalUnit\n",
    f"dn: {GROUPS}\nobjectClass: organizationalUnit\n",
    *map(person, ["alice", "bob", "carol", "dave", "erin"]),
    person("o,(brien)*", r"o\,(brien)*"),
    group("admins", f"uid=alice,{PEOPLE}"),
    group("Shop-users", f"uid=alice,{PEOPLE}", f"uid=bob,{PEOPLE}", f"uid=carol,{PEOPLE}"),
    group("writers", f"uid=carol,{PEOPLE}", f"cn=staff,{GROUPS}"),
    group("staff", f"cn=admins,{GROUPS}", f"cn=writers,{GROUPS}"),
]

SERVICE = {"auth_ldap.other_bind.user_dn": ADMIN, "auth_ldap.other_bind.password": "admin-password"}
BY_GROUP = {
    "auth_ldap.group_lookup_base": GROUPS,
    "auth_ldap.queries.vhost_access": f'{{in_group, "cn=${{vhost}}-users,{GROUPS}"}}',
    "auth_ldap.queries.resource_access": f"""
        {{for, [{{permission, configure, {{'or', [{{in_group, "cn=admins,{GROUPS}"}},
                                                {{match, {{string, "${{name}}"}}, {{string, "^${{username}}-"}}}}]}}}},
                {{permission, write, {{in_group_nested, "cn=writers,{GROUPS}"}}}},
                {{permission, read, {{'not', {{equals, "${{name}}", <<"salaries">>}}}}}}]}}""",
    "auth_ldap.queries.topic_access": '{equals, "${routing_key}", {attribute, "${user_dn}", "title"}}',
    "auth_ldap.queries.tags": f"""[{{administrator, {{in_group, "cn=admins,{GROUPS}"}}}},  % and for everyone:
                                   {{management, {{exists, "uid=${{username}},{PEOPLE}"}}}}]""",
}


class Slapd:
    def __init__(self, folder):
        self.port, self.tls_port = free_ports(2)
        self.authority = Authority(folder)

    def broker(self, *configs):
        config = {
            "auth_ldap.servers.1": "127.0.0.1",
            "auth_ldap.port": self.port,
            "auth_ldap.user_dn_pattern": f"uid=${{username}},{PEOPLE}",
            "auth_backends.1": "ldap",
        }
        return open_broker(config=config | {key: value for more in configs for key, value in more.items()})

    @contextlib.contextmanager
    def administrator(self):
        connection = ldap.initialize(f"ldap://127.0.0.1:{self.port}")
        connection.simple_bind_s(ADMIN, "admin-password")
        yield connection
        connection.unbind_s()


@pytest.fixture(scope="module")
def slapd(tmp_path_factory):
    program, folder = require("slapd", "apt install slapd"), tmp_path_factory.mktemp("slapd")
    server, config = Slapd(folder), folder / "slapd.conf"
    config.write_text(SLAPD_CONFIG.format(authority=server.authority, folder=folder, base=BASE, admin=ADMIN))
    subprocess.run([program, "-T", "add", "-f", config], input="\n".join(ENTRIES), text=True, check=True)
    urls = f"ldap://127.0.0.1:{server.port} ldaps://127.0.0.1:{server.tls_port}"
    with serving([program, "-d", "0", "-f", config, "-h", urls], [server.port, server.tls_port], folder / "log"):
        yield server


async def log_in(node, name, password=None):
    """The user, or None if refused."""
    password = f"{name}-password" if password is None else password
    with contextlib.suppress(AccessRefusedError):
        return await node.broker.access.login_with_password(name, password.encode(), Peer("127.0.0.1"))


async def a_minute_later(node, monkeypatch):
    now = trio.current_time
    with monkeypatch.context() as patch:
        patch.setattr(trio, "current_time", lambda: now() + 61)
        await node.broker.access.chain[0][1].refresh()


async def test_only_the_right_password_logs_in(slapd):
    async with slapd.broker() as node:
        assert (await log_in(node, "alice")).tags == []
        assert await log_in(node, "o,(brien)*")
        for name, password in [
            ("alice", "wrong"),
            ("alice", ""),
            ("alice ", "alice-password"),
            ("alice\0", "alice-password"),
            ("nobody", "alice-password"),
            ("", "alice-password"),
            ("guest", "guest"),
        ]:
            assert await log_in(node, name, password) is None


async def test_a_client_logs_in_with_ldap_and_has_internal_rights(slapd):
    split = {"auth_backends.1.authz": "internal", "auth_backends.2": "internal"}
    async with slapd.broker(split, {"default_user": "alice", "default_pass": "guest"}) as node:
        for password in ("alice-password", "guest"):
            async with connect(f"rabbitmq-stream://alice:{password}@{node.host}:{node.stream_port}") as client:
                assert await client.create_stream(password)
        with pytest.raises(ClientError):
            async with connect(f"rabbitmq-stream://bob:bob-password@{node.host}:{node.stream_port}"):
                pass


async def test_the_name_is_searched_for(slapd):
    search = {
        "auth_ldap.user_dn_pattern": "${username}",
        "auth_ldap.dn_lookup_attribute": "mail",
        "auth_ldap.dn_lookup_base": PEOPLE,
        "auth_ldap.dn_lookup_bind.user_dn": ADMIN,
        "auth_ldap.dn_lookup_bind.password": "admin-password",
    }
    async with slapd.broker(search, BY_GROUP) as node:
        assert (await log_in(node, "ali@example.org", "alice-password")).tags == ["administrator"]
        assert await log_in(node, "ali@example.org", "bob-password") is None
        assert await log_in(node, "ali*", "alice-password") is None


@pytest.mark.parametrize("bind", [{}, SERVICE], ids=["as the user", "as a service"])
async def test_rights_come_from_groups(slapd, bind):
    async with slapd.broker(BY_GROUP, bind) as node:
        alice, bob, dave = [await log_in(node, name) for name in ("alice", "bob", "dave")]
    assert (alice.tags, bob.tags) == (["administrator", "management"], ["management"])
    assert [bob.may_enter("shop"), bob.may_enter("/"), dave.may_enter("shop")] == [True, False, False]
    asked = [("configure", "orders"), ("configure", "bob-1"), ("write", "orders"), ("read", "a"), ("read", "salaries")]
    assert [alice.may("shop", right, "queue", name) for right, name in asked] == [True, True, True, True, False]
    assert [bob.may("shop", right, "queue", name) for right, name in asked] == [False, True, False, True, False]
    assert not any(dave.may("shop", right, "queue", name) for right, name in asked)
    assert [bob.may_use_topic("shop", "write", "events", key) for key in ("bob-team", "alice-team")] == [True, False]


async def test_changes_in_the_directory_reach_users_who_are_connected(slapd, monkeypatch):
    async with slapd.broker(BY_GROUP, SERVICE) as node:
        carol, version = await log_in(node, "carol"), node.broker.access.version
        assert carol.may("shop", "write", "queue", "orders")
        with slapd.administrator() as directory:
            directory.modify_s(f"cn=writers,{GROUPS}", [(ldap.MOD_DELETE, "member", f"uid=carol,{PEOPLE}".encode())])
            await a_minute_later(node, monkeypatch)
            assert (carol.may("shop", "write", "queue", "orders"), carol.may_enter("shop")) == (False, True)
            assert node.broker.access.version > version
            directory.delete_s(f"uid=carol,{PEOPLE}")
            await a_minute_later(node, monkeypatch)
        assert (carol.may_enter("shop"), carol.tags) == (False, [])
        assert await log_in(node, "carol") is None


async def test_a_user_who_is_removed_loses_the_connection(slapd):
    cache = {"auth_backends.1": "cache", "auth_cache.cached_backend": "ldap", "auth_cache.cache_ttl": 1000}
    async with slapd.broker(cache) as node:
        async with connect(f"rabbitmq-stream://erin:erin-password@{node.host}:{node.stream_port}"):
            assert node.broker.connections
            with slapd.administrator() as directory:
                directory.delete_s(f"uid=erin,{PEOPLE}")
            with trio.fail_after(30):
                while node.broker.connections:  # noqa: ASYNC110
                    await trio.sleep(0.05)
        assert await log_in(node, "erin") is None


async def test_a_certificate_names_a_user_of_the_directory(slapd):
    external = {"auth_mechanisms.1": "EXTERNAL", "ssl_cert_login_from": "common_name"}
    async with slapd.broker(BY_GROUP, SERVICE, external) as node:

        async def log_in_as(name):
            peer = Peer("127.0.0.1", {"subject": ((("commonName", name),),)})
            return await node.broker.access.login("EXTERNAL", b"", peer)

        assert "administrator" in (await log_in_as("alice")).tags
        with pytest.raises(AccessRefusedError):
            await log_in_as("nobody")


@pytest.mark.parametrize("kind", ["use_ssl", "use_starttls"])
async def test_the_directory_is_verified_over_tls(slapd, kind):
    tls = {f"auth_ldap.{kind}": True, "auth_ldap.port": slapd.tls_port if kind == "use_ssl" else slapd.port}
    async with slapd.broker(tls) as node:
        assert await log_in(node, "alice") is None
    async with slapd.broker(tls, {"auth_ldap.ssl_options.cacertfile": slapd.authority.cacertfile}) as node:
        assert await log_in(node, "alice")


async def test_servers_that_are_down(slapd, caplog):
    async with slapd.broker({"auth_ldap.servers.1": "127.0.0.2", "auth_ldap.servers.2": "127.0.0.1"}) as node:
        assert await log_in(node, "alice")
    async with slapd.broker({"auth_ldap.servers.1": "127.0.0.2", "auth_backends.2": "internal"}) as node:
        assert await log_in(node, "alice") is None
        assert await log_in(node, "guest", "guest")
    assert "Cannot check the login of 'alice' with LDAP: Can't contact LDAP server" in caplog.text


@pytest.mark.parametrize("is_encrypted", [False, True])
def test_passwords_in_the_clear_draw_a_notice(is_encrypted):
    keys = {"auth_backends.1": "ldap", "auth_ldap.servers.1": "ldap.example", "auth_ldap.use_starttls": is_encrypted}
    assert bool(load_config(keys, Overrides(None, {}, 0)).notices) != is_encrypted
