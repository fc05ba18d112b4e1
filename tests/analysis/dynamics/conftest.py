import pytest
from systems import cluster_network


@pytest.fixture(scope="session")
def cluster():
    return cluster_network().compile("euler")
