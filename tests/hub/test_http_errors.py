from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from sketchpair.errors import PublishError
from sketchpair_hub import publish
from sketchpair_hub.http_errors import MAX_ATTEMPTS


@pytest.fixture(autouse=True)
def retry_delays(monkeypatch):
    """The seconds for which each retry would have slept."""
    delays = []
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=delays.append))
    return delays


@pytest.mark.parametrize(
    ("reply", "expected_text", "unexpected_text"),
    [
        ({"status": 403, "X_Error_Message": "Private repository storage limit reached"}, "storage limit", "token"),
        ({"status": 403, "X_Error_Message": "Forbidden, see https://x.example/?sig=1"}, "write access", "sig="),
        ({"status": 400, "content": {"error": "Too many files"}}, "Too many files", "same command"),
    ],
    ids=["storage", "forbidden", "invalid"],
)
def test_error_gives_the_hubs_reason_and_suitable_advice(hub, gallery_path, reply, expected_text, unexpected_text):
    hub.commit_errors.append(reply)
    with pytest.raises(PublishError, match=expected_text) as error_info:
        publish(gallery_path, "me/gallery")
    assert unexpected_text not in str(error_info.value)


def test_short_rate_limit_is_logged_and_retried(hub, gallery_path, retry_delays, caplog):
    hub.commit_errors += [{"status": 429, "Retry_After": 0}, {"status": 429, "RateLimit": '"api";r=0;t=0'}]
    publish(gallery_path, "me/gallery")
    assert retry_delays == [1, 1]
    assert caplog.text.count("Waiting 1 s") == 2
    assert "sketches.parquet" in hub.repos["me/gallery"]["commits"][-1]


def test_long_rate_limit_raises_with_its_delay(hub, gallery_path, retry_delays):
    hub.commit_errors.append({"status": 429, "RateLimit": '"api";r=0;t=3599'})
    with pytest.raises(PublishError, match="3,600 s"):
        publish(gallery_path, "me/gallery")
    assert not retry_delays


def test_persistent_rate_limit_raises_after_the_last_attempt(hub, gallery_path, retry_delays):
    hub.commit_errors += [{"status": 429, "Retry_After": 0}] * MAX_ATTEMPTS
    with pytest.raises(PublishError, match="429"):
        publish(gallery_path, "me/gallery")
    assert len(retry_delays) == MAX_ATTEMPTS - 1


def test_offline_mode_raises_before_any_request(hub, gallery_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(PublishError, match="HF_HUB_OFFLINE"):
        publish(gallery_path, "me/gallery")
    assert not hub.requests
