import pytest
from support.fake_models import install_fake_models


@pytest.fixture
def fake_models(monkeypatch, tmp_path):
    """Fake networks, and an empty cache in `tmp_path / "cache"`."""
    install_fake_models(monkeypatch)
    monkeypatch.setenv("SKETCHPAIR_CACHE", str(tmp_path / "cache"))
