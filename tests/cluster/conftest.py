import pytest

from support.cluster import Cluster, etcd_server

# A busy test machine must not look like a failure. A killed node is noticed at once, whatever the lease.
PATIENT = "cluster_formation.etcd.node_ttl = 15\n"


@pytest.fixture(scope="session")
def etcd(tmp_path_factory):
    with etcd_server(tmp_path_factory.mktemp("etcd")) as server:
        yield server


@pytest.fixture(scope="module")
def three(etcd, tmp_path_factory):
    """Three nodes that a module's tests share. A test leaves all three running."""
    with Cluster(tmp_path_factory.mktemp("cluster"), etcd.url, PATIENT) as cluster:
        yield cluster.start("a", "b", "c")


@pytest.fixture
def cluster(etcd, tmp_path):
    """One with no nodes yet."""
    with Cluster(tmp_path, etcd.url, PATIENT) as cluster:
        yield cluster
