import pytest
from support.scripted_scenes import ScriptedNetworks


@pytest.fixture
def networks(monkeypatch):
    return ScriptedNetworks(monkeypatch)
