import pytest
from huggingface_hub import constants
from support.loopback_hub import create_hub_handler, serve_hub


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The handler class of an empty loopback Hub, which this process's real client uses, with LFS and without Xet."""
    handler = create_hub_handler()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
    with serve_hub(handler, tmp_path / "hub-cache"):
        yield handler
