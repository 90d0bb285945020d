import pytest
import trio

from tailrace import open_broker
from tailrace.protocol.amqp091.tables import encode_table
from tailrace.streams.access import Peer
from tailrace.streams.access.accounts import Permission, TopicPermission
from tailrace.streams.access.mechanisms import certificate_name
from tailrace.streams.access.passwords import RABBITMQ_DEFAULT, PasswordHash, make_hash, parse_hash
from tailrace.streams.access.throttle import FAILURE_SECONDS, FREE_FAILURES, Throttle
from tailrace.streams.errors import AccessRefusedError, NotAllowedError, PreconditionFailedError
from tailrace.streams.patterns import compile_pattern

HERE = Peer("127.0.0.1")
AFAR = Peer("192.0.2.1")


@pytest.fixture
def access(node):
    return node.broker.access


@pytest.fixture
def slow_checks(monkeypatch):
    """The passwords that were put through the slow hash."""
    checked = []
    matches = PasswordHash.matches

    def counting(self, password):
        checked.extend([password] * self.slow)
        return matches(self, password)

    monkeypatch.setattr(PasswordHash, "matches", counting)
    return checked


def add_user(access, name, configure=".*", write=".*", read=".*"):
    user = access.accounts.put_user(name, make_hash(b"secret", RABBITMQ_DEFAULT))
    access.accounts.set_permission(name, "/", Permission(configure, write, read))
    return user


@pytest.mark.parametrize(
    ("mechanism", "response"),
    [
        ("PLAIN", b"\0guest\0guest"),
        ("PLAIN", b"guest\0guest\0guest"),
        ("AMQPLAIN", encode_table({"LOGIN": "guest", "PASSWORD": "guest"})[4:]),
        ("ANONYMOUS", b""),
    ],
)
async def test_guest_logs_in_from_loopback_only(access, mechanism, response):
    for peer in (HERE, Peer("::1"), Peer("::ffff:127.0.0.1")):
        assert (await access.login(mechanism, response, peer)).name == "guest"
    with pytest.raises(AccessRefusedError, match=f"Login was refused using authentication mechanism {mechanism}"):
        await access.login(mechanism, response, AFAR)


async def test_malformed_and_empty_logins_are_refused(access):
    access.accounts.put_user("nopass", make_hash(b""))
    for mechanism, response in [
        ("PLAIN", b"guest"),
        ("PLAIN", b"\0nopass\0"),
        ("PLAIN", b"other\0guest\0guest"),
        ("AMQPLAIN", b"\xff"),
        ("EXTERNAL", b"guest"),
        ("MAGIC", b""),
    ]:
        with pytest.raises(AccessRefusedError):
            await access.login(mechanism, response, HERE)


async def test_a_crowd_of_logins_costs_one_slow_hash_until_the_password_changes(access, slow_checks):
    access.accounts.put_user("ann", await access.accounts.hash_password("pässword"))
    async with trio.open_nursery() as nursery:
        for _ in range(50):
            nursery.start_soon(access.login_with_password, "ann", "pässword".encode(), AFAR)
    assert len(slow_checks) == 1
    access.accounts.put_user("ann", await access.accounts.hash_password("new"))
    with pytest.raises(AccessRefusedError):
        await access.login_with_password("ann", "pässword".encode(), AFAR)


async def test_a_refusal_is_the_same_work_and_text_whether_or_not_the_user_exists(access, slow_checks):
    texts = set()
    for name in ("guest", "nobody"):
        with pytest.raises(AccessRefusedError) as refusal:
            await access.login_with_password(name, b"wrong", HERE)
        texts.add(str(refusal.value))
    assert (len(texts), len(slow_checks)) == (1, 2)


def test_rabbitmq_hashes():
    stored = parse_hash("kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR")
    assert stored.matches(b"test12")
    assert not stored.matches(b"test13")
    assert not parse_hash("").matches(b"")
    with pytest.raises(PreconditionFailedError, match="wrong length"):
        parse_hash(stored.text, "rabbit_password_hashing_md5")


async def test_guessing_is_slowed_for_that_address_and_name_alone(autojump_clock):
    throttle = Throttle()

    async def wrong():
        return False

    for _ in range(FREE_FAILURES):
        assert not await throttle.attempt("a", "ann", lambda: False, wrong)
    assert await throttle.attempt("b", "ann", lambda: True, wrong)
    assert await throttle.attempt("a", "bob", lambda: True, wrong)
    assert trio.current_time() == 0
    async with trio.open_nursery() as nursery:
        for _ in range(10):
            nursery.start_soon(throttle.attempt, "a", "ann", lambda: False, wrong)
    assert await throttle.attempt("a", "ann", lambda: True, wrong)
    assert trio.current_time() == 11 * FAILURE_SECONDS


async def test_permissions(access):
    ann = add_user(access, "ann", configure=r"^(?!amq\.).*", write=r"^amq\.default$", read="")
    access.check(ann, "/", "configure", "queue", "jobs")
    access.check(ann, "/", "write", "exchange", "")
    assert not access.allows(ann, "/", "configure", "queue", "amq.gen-1")
    assert not access.allows(ann, "other", "configure", "queue", "jobs")
    with pytest.raises(AccessRefusedError, match="read access to queue 'jobs' in vhost '/' refused for user 'ann'"):
        access.check(ann, "/", "read", "queue", "jobs")
    with pytest.raises(NotAllowedError, match="access to vhost 'other' refused for user 'ann'"):
        access.check_vhost(ann, "other")


async def test_topic_permissions_take_the_user_name_as_text(access):
    user = add_user(access, "a.c")
    access.accounts.set_topic_permission("a.c", "/", "amq.topic", TopicPermission(r"^{username}\.", ""))
    access.check_topic(user, "/", "write", "amq.topic", "a.c.news")
    access.check_topic(user, "/", "read", "another", "#")
    for right, key in [("write", "abc.news"), ("read", "a.c.news")]:
        with pytest.raises(AccessRefusedError, match=f"{right} access to topic '{key}' in exchange 'amq.topic'"):
            access.check_topic(user, "/", right, "amq.topic", key)


async def test_a_deleted_user_stays_out_even_if_the_name_returns(access):
    ann = add_user(access, "ann")
    told = []
    access.watchers.add(lambda: told.append(ann.may_enter("/")))
    access.accounts.delete_user("ann")
    assert told == [False]
    add_user(access, "ann")
    assert not access.allows(ann, "/", "read", "queue", "q")


def test_patterns_cannot_stall():
    assert not compile_pattern("^(a+)+$")("a" * 254 + "!")
    assert not compile_pattern("^(?=a)(a|aa|a)+$")("a" * 254 + "!")
    assert compile_pattern("^(?=a)(a|aa|a)+$")("aaa")
    for pattern in ["(", "(?=a)((a{1000}){1000}){1000}", "a" * 20_000, "(?=a)" + "(" * 4000 + ")" * 4000]:
        with pytest.raises(PreconditionFailedError):
            compile_pattern(pattern)


def test_certificate_names():
    certificate = {
        "subject": ((("organizationName", "Acme, Inc"),), (("commonName", "ann"),)),
        "subjectAltName": (("DNS", "a.example"), ("email", "ann@example.org"), ("DNS", "b.example")),
    }
    assert certificate_name(certificate, "distinguished_name", "dns", 0) == r"CN=ann,O=Acme\, Inc"
    assert certificate_name(certificate, "common_name", "dns", 0) == "ann"
    assert certificate_name(certificate, "subject_alternative_name", "dns", 1) == "b.example"
    assert certificate_name(certificate, "subject_alternative_name", "uri", 0) is None


async def test_users_survive_a_restart_and_guest_is_not_seeded_again(tmp_path):
    async with open_broker(tmp_path) as node:
        access = node.broker.access
        add_user(access, "ann", read="^a")
        access.accounts.set_limits("ann", {"max-connections": 2})
        access.accounts.set_topic_permission("ann", "/", "amq.topic", TopicPermission("w", "r"))
        access.accounts.delete_user("guest")
        await node.broker.commits.synced()
    async with open_broker(tmp_path) as node:
        access = node.broker.access
        assert list(access.accounts.users) == ["ann"]
        ann = await access.login("PLAIN", b"\0ann\0secret", AFAR)
        assert ann.permissions == {"/": Permission(".*", ".*", "^a")}
        assert ann.topic_permissions == {("/", "amq.topic"): TopicPermission("w", "r")}
        access.check_connection_limit(ann, 1)
        with pytest.raises(NotAllowedError, match=r"user connection limit \(2\) is reached"):
            access.check_connection_limit(ann, 2)
