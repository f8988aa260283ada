import pytest

from agentd.errors import UserError
from agentd.safety.addresses import Network
from tests.support.browsing import Browsing


@pytest.fixture(autouse=True)
def contacts_nothing_by_itself(monkeypatch):
    """No connection leaves the machine, and a test fails if Chromium tries one."""
    refused, connect = [], Network.connect

    def only_to_test_sites(network, address, plain_http=False):
        if address.host != "127.0.0.1":
            refused.append(str(address))
            raise UserError("Not a site of this test.")
        return connect(network, address, plain_http)

    monkeypatch.setattr(Network, "connect", only_to_test_sites)
    yield
    assert not refused


@pytest.fixture
def agent(world, site, other):
    agent = Browsing(world(allow_private=[site.host, other.host]))
    yield agent
    agent.close()
