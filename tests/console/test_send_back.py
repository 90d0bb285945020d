from support.api import Api


def test_letters_return_to_their_own_queue_only(api, vhost, broker, cli):
    api.dead_letters(vhost, "a", "dead", {"body": "1", "exchange": "amq.fanout", "routing_key": "k"}, "2")
    api.dead_letters(vhost, "b", "dead", "3")
    api.post(f"bindings/{vhost}/e/amq.fanout/q/b")
    done = cli("queues", "send-back", "dead", "--yes", "--uri", broker.stream_uri + vhost)
    assert b"Sent 2 back to 'a'" in done.stderr
    assert [api.bodies(vhost, queue) for queue in ("a", "b", "dead")] == [["1", "2"], ["3"], []]
    first = api.browse(vhost, "a")[0]
    assert (first["exchange"], first["routing_key"], first["headers"]["x-death"][0]["queue"]) == (
        "amq.fanout",
        "k",
        "a",
    )


def test_one_from_the_middle_moves_once_and_survives_a_kill(own_broker):
    with Api(own_broker) as api:
        api.dead_letters("%2F", "a", "dead", "0", "1", "2", "3", "4")
        for offset, count in [(3, 1), (1, 1), (3, 0)]:
            assert api.post("queues/%2F/dead/send-back", {"offsets": [offset]})["sent"].get("a", 0) == count
        for _ in range(2):
            left = [(line["body"], line["redelivered"]) for line in api.browse("%2F", "dead")]
            assert left == [("0", False), ("2", False), ("4", False)]
            assert (api.bodies("%2F", "a"), api.get("queues/%2F/dead")["message_bytes"]) == (["3", "1"], 3)
            own_broker.kill_and_restart()
        assert api.post("queues/%2F/dead/send-back", {"limit": 2})["sent"] == {"a": 2}
        assert api.bodies("%2F", "dead") == ["4"]


def test_what_cannot_go_back_stays(api, vhost):
    api.dead_letters(vhost, "small", "dead", "fits", "would push one out", **{"x-max-length": 1})
    api.dead_letters(vhost, "gone", "dead", "orphan")
    api.delete(f"queues/{vhost}/gone")
    api.dead_letters(vhost, "secret", "dead", "refused")
    claim = {"queue": "small", "reason": "rejected", "count": 1, "exchange": "", "routing-keys": ["small"]}
    api.load(vhost, "dead", {"body": "forged", "headers": {"x-death": [claim]}})
    user = api.add_user(vhost, "management", vhost, write="small|gone")
    outcome = api.post(f"queues/{vhost}/dead/send-back", user=user)
    assert (outcome["sent"], list(outcome["stayed"].values())) == ({"small": 1}, [1, 1, 1, 1])
    assert api.bodies(vhost, "small") == ["fits"]
    assert api.bodies(vhost, "dead") == ["would push one out", "orphan", "refused", "forged"]
