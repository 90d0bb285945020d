import pytest

from tailrace import open_broker
from tailrace.streams.errors import PreconditionFailedError
from tailrace.streams.parameters import Component
from tailrace.streams.policies import Policy, validate_policy


@pytest.fixture
def policies(node):
    return node.broker.vhosts["/"].policies


async def test_only_the_matching_policy_of_highest_priority_applies(policies):
    policies.regular.put("low", Policy(".*", {"message-ttl": 1, "max-age": "1D"}))
    policies.regular.put("high", Policy("^job", {"max-length": 5}, priority=1, apply_to="classic_queues"))
    assert policies.effective("classic", "jobs", {}) == ("high", None, {"max-length": 5}, {"max-length": 5})
    assert policies.effective("quorum", "jobs", {}).values == {"message-ttl": 1}
    assert policies.effective("stream", "jobs", {}).values == {"max-age": "1D"}
    policies.regular.remove("high")
    assert policies.effective("classic", "jobs", {}).policy == "low"


@pytest.mark.parametrize(
    ("kind", "key", "argument", "policy", "operator", "expected"),
    [
        ("classic", "max-length", 5, 9, None, 5),
        ("classic", "max-length", 9, 5, None, 5),
        ("classic", "max-length", 9, 7, 0, 0),
        ("classic", "message-ttl", None, 5, 9, 5),
        ("classic", "dead-letter-exchange", "a", "p", None, "a"),
        ("classic", "overflow", "drop-head", "reject-publish", None, "drop-head"),
        ("quorum", "overflow", "drop-head", "reject-publish", None, "reject-publish"),
        ("quorum", "delivery-limit", -1, 5, None, 5),
        ("quorum", "delivery-limit", 5, -1, None, 5),
        ("quorum", "delivery-limit", -1, None, None, -1),
        ("stream", "max-age", "1D", "7D", None, "7D"),
        ("stream", "max-length-bytes", 5, 9, None, 9),
        ("stream", "max-length-bytes", 5, 9, 7, 7),
        ("stream", "max-length-bytes", 5, None, 7, 5),
    ],
)
async def test_precedence(policies, kind, key, argument, policy, operator, expected):
    for rank, value in [(policies.regular, policy), (policies.operator, operator)]:
        if value is not None:
            rank.put("p", Policy("", {key: value}))
    arguments = {} if argument is None else {f"x-{key}": argument}
    assert policies.effective(kind, "name", arguments).values == {key: expected}


@pytest.mark.parametrize(
    ("policy", "text"),
    [
        (Policy("(", {"max-length": 1}), "not a valid regular expression"),
        (Policy("", {}), "no policy provided"),
        (Policy("", {"max-lenght": 1}), "'max-lenght' is not a recognised"),
        (Policy("", {"max-length": "1"}), "not an integer"),
        (Policy("", {"max-length": True}), "not an integer"),
        (Policy("", {"expires": 0}), "not an integer from 1"),
        (Policy("", {"max-age": "7 days"}), "not an age"),
        (Policy("", {"max-length": 1}, apply_to="topics"), "apply-to"),
        (Policy("", {"federation-upstream": "a", "federation-upstream-set": "all"}), "only one"),
    ],
)
def test_invalid_policies(policy, text):
    with pytest.raises(PreconditionFailedError, match=text):
        validate_policy("p", policy)


def test_operators_set_limits_only_and_inert_keys_are_named():
    assert validate_policy("p", Policy("", {"ha-mode": "all", "max-length": 1})) == ["ha-mode"]
    with pytest.raises(PreconditionFailedError, match="operator policy"):
        validate_policy("p", Policy("", {"dead-letter-exchange": "x"}), operator=True)


async def test_policies_and_parameters_survive_a_restart(tmp_path):
    def refuse_odd(name, value, user):
        if value % 2:
            raise PreconditionFailedError("odd")

    changes = []
    policy = Policy("^a", {"max-length": 1}, 3, "queues")
    async with open_broker(tmp_path) as node:
        vhost = node.broker.vhosts["/"]
        vhost.policies.operator.put("p", policy)
        vhost.parameters.set_limit("max-queues", 7)
        vhost.parameters.register("even", Component(refuse_odd, lambda *change: changes.append(change)))
        vhost.parameters.put("even", "kept", 2)
        vhost.parameters.put("even", "removed", 4)
        vhost.parameters.remove("even", "removed")
        with pytest.raises(PreconditionFailedError, match="odd"):
            vhost.parameters.put("even", "kept", 3)
        await node.broker.commits.synced()
    assert changes == [("kept", 2), ("removed", 4), ("removed", None)]
    async with open_broker(tmp_path) as node:
        vhost = node.broker.vhosts["/"]
        assert vhost.policies.operator.policies == {"p": policy}
        assert vhost.parameters.of("even") == {"kept": 2}
        assert (vhost.parameters.limit("max-queues"), vhost.parameters.limit("max-connections")) == (7, None)
