import numpy as np
import pytest
from PIL import Image
from support.loopback_hub import create_hub_handler, serve_hub

from sketchpair.errors import CorruptDataError, DownloadError, InvalidArgumentError
from sketchpair.io.storage import compute_file_digest
from sketchpair.models.edge_names import PIDINET_CHECKSUMS
from sketchpair.models.edges import PIDINET_HUB_REPOSITORY, download_pidinet_checkpoint, load_edge_detector
from sketchpair.runtime.backend import Backend


@pytest.mark.parametrize(("name", "precision"), [("pidinet", "fast"), *((name, "fp32") for name in PIDINET_CHECKSUMS)])
def test_pidinet_is_within_one_gray_level_of_the_published_network(data_directory, name, precision):
    detector = load_edge_detector(name, Backend("cpu", precision))
    for stem in ("cat", "coffee_cup"):
        pixels = np.asarray(Image.open(data_directory / f"pidinet/reference/{stem}.png"))
        expected = np.asarray(Image.open(data_directory / f"pidinet/reference/{stem}.{name}.png"))
        assert np.abs(detector(pixels[None])[0] - expected.astype(int)).max() <= 1


def test_an_unknown_detector_is_refused():
    with pytest.raises(InvalidArgumentError, match="sobel"):
        load_edge_detector("sobel", Backend("cpu"))


@pytest.fixture
def private_hub(monkeypatch, tmp_path):
    """A Hub on loopback that requires the token, and whose checkpoint has the content b"weights"."""

    class PrivateHubHandler(create_hub_handler()):
        def do_GET(self):
            is_authorized = self.headers["Authorization"] == "Bearer hf_secret"
            return self.handle_request() if is_authorized else self.send_reply(status=401)

        do_HEAD = do_GET

    PrivateHubHandler.repos[PIDINET_HUB_REPOSITORY] = {"private": True, "commits": [{"table5_pidinet.pth": b"weights"}]}
    monkeypatch.setenv("SKETCHPAIR_CACHE", str(tmp_path / "cache"))
    with serve_hub(PrivateHubHandler, tmp_path / "hub"):
        yield


def test_a_download_with_the_wrong_checksum_is_discarded(private_hub, tmp_path):
    with pytest.raises(DownloadError, match=r"SHA-256.*`edges='canny'`"), pytest.warns(UserWarning):
        download_pidinet_checkpoint("pidinet")
    assert not list((tmp_path / "cache").rglob("*.pth"))


def test_a_truncated_checkpoint_is_downloaded_again(private_hub, monkeypatch, tmp_path):
    (tmp_path / "expected").write_bytes(b"weights")
    monkeypatch.setitem(PIDINET_CHECKSUMS, "pidinet", compute_file_digest(tmp_path / "expected"))
    download_pidinet_checkpoint("pidinet").write_bytes(b"weig")
    assert download_pidinet_checkpoint("pidinet").read_bytes() == b"weights"


def test_a_checkpoint_in_the_data_directory_is_verified(monkeypatch, tmp_path):
    (tmp_path / "pidinet").mkdir()
    (tmp_path / "pidinet/table5_pidinet.pth").write_bytes(b"other weights")
    monkeypatch.setenv("SKETCHPAIR_DATA", str(tmp_path))
    with pytest.raises(CorruptDataError, match=r"table5_pidinet\.pth"):
        download_pidinet_checkpoint("pidinet")
