"""From one node to three and on: joining, failing over, mending, moving and leaving."""

import contextlib
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pika
import pytest
import trio

import tailrace
from support.amqp import Client, bodies, refused
from support.api import Api
from support.certificates import Authority
from support.cluster import Cluster, etcd_server
from support.programs import eventually
from support.servers import BrokerProcess
from support.stream_client import fill, numbered, read
from tailrace.tools.process import BrokerProcessError


def with_client(node, action, *arguments):
    async def run():
        async with tailrace.connect(node.stream_uri) as client:
            return await action(client, *arguments)

    return trio.run(run)


def refusal_of(node):
    with pytest.raises(BrokerProcessError) as caught:
        node.start()
    return str(caught.value)


def test_the_life_of_a_cluster(cluster, cli):
    """One story, because starting nodes takes most of the time."""
    cluster.config += "cluster.stores = 2\n"
    with BrokerProcess(cluster.folder / "a") as alone, Client(alone) as client:
        with_client(alone, fill, "events", numbered(0, 1000))
        client.declare("jobs")
        client.publish("jobs", "before")
    cluster.start("a").start("b", "c")
    with_client(cluster["b"], fill, "far", numbered(0, 1000))

    def check(node, *queued):
        assert with_client(node, read, "events") == with_client(node, read, "far") == numbered(0, 1000)
        with Client(node) as client:
            assert bodies(client.drain("jobs")) == list(queued)
            client.publish("jobs", node.name)

    # The leader mends a queue that it finds damaged, and serves it again.
    [segment] = [each for each in cluster["a"].data_dir.rglob("*.segment") if b"before" in each.read_bytes()]
    segment.write_bytes(segment.read_bytes().replace(b"before", b"broken"))

    def peek():
        with contextlib.suppress(pika.exceptions.AMQPError), Client(cluster["b"]) as client:
            return bodies([client.get("jobs")])

    assert eventually(peek) == ["before"]
    assert "Mended" in cluster["a"].log

    # The first node dies and comes back. Then it loses its disk, and rebuilds.
    cluster["a"].kill()
    check(cluster["c"], "before")
    cluster.start("a")["a"].stop()
    shutil.rmtree(cluster["a"].data_dir)
    cluster.start("a")

    # A replica mends a damaged segment.
    cluster["a"].stop()
    [segment] = (cluster["a"].data_dir / "stores/1").rglob("*.segment")
    whole = segment.read_bytes()
    segment.write_bytes(whole[: len(whole) // 2])
    cluster.start("a")
    eventually(lambda: segment.read_bytes() == whole)

    # Each node is drained and restarted in turn.
    for name, last in ("bc", "cb"):
        uri = ("--uri", cluster[name].http_url)
        cli("cluster", "drain", name, *uri)
        with Api(cluster[name]) as api:
            api.get("health/checks/is-in-service", status=503)
        cli("ctl", "stop", *uri)
        assert cluster[name].process.wait() == 0
        cluster[name].process = None
        with Api(cluster["a"]) as api:
            eventually(lambda: api.http.get("health/checks/node-is-quorum-critical").status_code == 503)
            api.delete(f"cluster/nodes/{name}/drain")
        check(cluster.start(name)[name], last)

    # A fourth node takes the place of one that is removed.
    cluster.start("d")
    with Api(cluster["d"]) as api, Client(cluster["d"]) as client:
        with refused(406, "this cluster keeps 3"):
            client.declare("wide", queue_type="quorum", quorum_initial_group_size=4)
        policy = {"pattern": "wide", "definition": {"initial-cluster-size": 4}}
        assert "this cluster keeps 3" in api.put("policies/%2F/wide", policy, status=400)["reason"]
        assert "Drain it or stop it" in api.delete("cluster/nodes/b", status=400)["reason"]
    cluster["b"].kill()
    uri = ("--uri", cluster["d"].http_url)
    cli("cluster", "drain", "b", *uri)
    cli("cluster", "remove", "b", "--yes", *uri)
    eventually(lambda: [each["in_sync"] for each in cluster.settle()["stores"]] == [["a", "c", "d"]] * 2)
    cli("cluster", "rebalance", *uri)
    assert cluster.leader(0) is not cluster.leader(1)
    check(cluster["d"], "c")

    # With the others and etcd's keys gone, one node's data founds a new cluster.
    for node in cluster.running.values():
        node.kill()
    assert "belongs to a cluster" in refusal_of(BrokerProcess(cluster.folder / "d"))
    with Cluster(cluster.folder, cluster.etcd_url, "cluster.replicas = 1\n") as second:
        assert "etcd does not know" in refusal_of(second.make("d"))
        cli("cluster", "detach", "--data-dir", second["d"].data_dir, "--yes")
        check(second.start("d")["d"], "d")


def test_a_node_that_does_not_belong_is_refused(cluster):
    cluster.start("a")
    with BrokerProcess(cluster.folder / "b"):
        pass
    assert "holds a single node's data" in refusal_of(cluster.make("b"))
    assert "Remove cluster.secret" in refusal_of(cluster.make("c", f"cluster.secret = {'x' * 16}"))
    with Api(cluster["a"]) as api:
        assert "1 of the 2 in-sync replicas" in api.get("health/checks/alarms", status=503)["reason"]


def test_tls_and_logins_between_nodes_and_to_etcd(tmp_path, name):
    authority = Authority(tmp_path / "tls")
    files = f"--cert-file={authority.certfile}", f"--key-file={authority.keyfile}"
    with etcd_server(tmp_path / "etcd", *files) as etcd:
        for command in ("user add root:sesame", "auth enable"):
            options = f"--endpoints={etcd.url}", f"--cacert={authority.cacertfile}", "--command-timeout=60s"
            subprocess.run(["etcdctl", *options, *command.split()], check=True, capture_output=True)
        config = [
            *(f"cluster.{line}" for line in authority.config.splitlines()),
            f"cluster_formation.etcd.ssl_options.cacertfile = {authority.cacertfile}",
            "cluster_formation.etcd.username = root\ncluster_formation.etcd.password = sesame",
            "cluster_formation.etcd.node_ttl = 15\ncluster.secret = known to a and b\n",
            authority.config + "stream.listeners.ssl.1 = 0\n",
        ]
        with Cluster(tmp_path, etcd.url, "\n".join(config)) as cluster:
            [follower] = cluster.start("a", "b").followers()
            uri = f"rabbitmq-stream+tls://localhost:{follower.ports['stream+tls']}?cacertfile={authority.cacertfile}"
            secure = SimpleNamespace(stream_uri=uri)
            with_client(secure, fill, name, numbered(0, 100_000))
            assert with_client(secure, read, name) == numbered(0, 100_000)

            cluster.make("c", "cluster.secret = another secret altogether").start()
            eventually(lambda: "different values of cluster.secret" in cluster["c"].log)
            assert "c" not in cluster.status()["stores"][0]["in_sync"]


def test_a_single_node_imports_none_of_it():
    script = """if True:
        import sys, httpx, trio, tailrace, tailrace.tools.cli.serve
        async def main():
            async with tailrace.open_broker() as node, httpx.AsyncClient(trust_env=False) as http:
                for path in ("api/cluster", "metrics"):
                    (await http.get(f"{node.http_url}/{path}", auth=("guest", "guest"))).raise_for_status()
        trio.run(main)
        print([name for name in sys.modules if "streams.cluster" in name])
    """
    assert subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, check=True).stdout == b"[]\n"


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["--node", "a"], "both --etcd URL and --node NAME"),
        (["--etcd", "localhost", "--node", "a/b"], "will not do"),
        (["--etcd", "http://root:sesame@localhost", "--node", "a"], "malformed"),
    ],
)
def test_bad_options(cli, arguments, text):
    error = cli("serve", "--temporary", *arguments, status=1).stderr.decode()
    assert text in error
    assert "sesame" not in error
