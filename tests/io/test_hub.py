"""The real Hub client and `download.download_url`, against loopback servers."""

import os
import shutil
import ssl
import subprocess
from http.server import BaseHTTPRequestHandler

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import save
from support.commands import run_python
from support.loopback_hub import create_hub_handler, serve_hub
from support.servers import serve_http

from sketchpair import Encoder
from sketchpair.errors import DownloadError, InputWarning, InvalidInputError
from sketchpair.io import download, hub

WEIGHTS = save({"weight": np.arange(100)})


def create_model_hub():
    handler = create_hub_handler()
    handler.repos["me/model"] = {"private": False, "commits": [{"model.safetensors": WEIGHTS}]}
    return handler


def create_refusing_hub(status):
    class RefusingHub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(status)

    return RefusingHub


def download_weights():
    return hub.download_snapshot("me/model", None, ["model.safetensors"], "Advice.") / "model.safetensors"


@pytest.mark.slow
@pytest.mark.parametrize("first_import", ["os", "huggingface_hub.file_download"])
def test_timeouts_of_years_do_not_overflow(tmp_path, first_import):
    script = f"""
import {first_import}
from sketchpair.io import hub
print((hub.download_snapshot("me/model", None, ["model.safetensors"], "") / "model.safetensors").stat().st_size)
"""
    with serve_http(create_model_hub()) as base_url:
        env = os.environ | {"HF_ENDPOINT": base_url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        env |= dict.fromkeys(["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"], "1500000000")
        assert int(run_python("-c", script, env=env)) == len(WEIGHTS)


@pytest.mark.parametrize(("variable", "expected_disabled"), [(None, True), ("0", False)])
def test_telemetry_is_disabled_during_a_download_unless_the_user_enables_it(
    tmp_path, monkeypatch, variable, expected_disabled
):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)
    if variable:
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", variable)
    user_agents = []

    class RecordingHub(create_model_hub()):
        def do_HEAD(self):
            user_agents.append(self.headers["User-Agent"])
            super().do_HEAD()

    with serve_hub(RecordingHub, tmp_path):
        download_weights()
    assert {"torch/" not in user_agent for user_agent in user_agents} == {expected_disabled}
    assert constants.HF_HUB_DISABLE_TELEMETRY is False


@pytest.mark.parametrize("status", [401, 403, 404, 429, 503])
def test_a_refusal_is_reported_with_its_status(tmp_path, monkeypatch, status):
    monkeypatch.setattr("time.sleep", lambda _: None)
    with serve_hub(create_refusing_hub(status), tmp_path):
        with pytest.raises(DownloadError, match=f"HTTP {status}.*Advice"):
            download_weights()
        with pytest.raises(DownloadError, match=f"HTTP {status}"):
            hub.check_reachable("me/model", None, "model.safetensors")


@pytest.mark.slow
def test_a_failed_download_of_imagenet_weights_is_reported(tmp_path):
    with serve_hub(create_refusing_hub(403), tmp_path), pytest.raises(DownloadError, match=r"timm/resnet18.*403"):
        Encoder.load("imagenet", "cpu", "fp32").prepare()


def test_an_unexpected_exception_is_named_without_credentials():
    expected = r"OverflowError: at https://host/file$"
    with pytest.raises(InvalidInputError, match=expected), hub.guard_download("me/model", ""):
        raise OverflowError("at https://user:secret@host/file?signature=secret")


def test_a_truncated_file_in_the_hub_cache_is_downloaded_again(tmp_path):
    with serve_hub(create_model_hub(), tmp_path):
        download_weights().write_bytes(WEIGHTS[:-1])
        with pytest.warns(InputWarning, match=r"model\.safetensors"):
            assert download_weights().read_bytes() == WEIGHTS


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl on PATH")
def test_every_download_trusts_ssl_cert_file(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    class TlsHub(create_model_hub()):
        def setup(self):
            self.request = context.wrap_socket(self.request, server_side=True)
            super().setup()

    def fetch_weights():
        return download.download_url(
            f"{base_url}/me/model/resolve/main/model.safetensors", lambda response: response.read(), ""
        )

    def load_dataset():
        with hub.guard_download("datasets/me/photos", ""):
            raise ConnectionError("as `datasets` raises it, without a cause")

    with serve_hub(TlsHub, tmp_path / "hub", "https") as base_url:
        for request in (fetch_weights, load_dataset, lambda: hub.check_reachable("me/model", None, "config.json")):
            with pytest.raises(DownloadError, match=r"TLS certificate.*SSL_CERT_FILE"):
                request()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
        huggingface_hub.close_session()
        for request in (fetch_weights, download_weights):
            with pytest.raises(InvalidInputError, match=r"missing\.pem"):
                request()
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert fetch_weights() == download_weights().read_bytes() == WEIGHTS


def test_credentials_in_the_url_are_sent_and_never_quoted():
    headers = []

    class Mirror(BaseHTTPRequestHandler):
        def do_GET(self):
            headers.append(self.headers["Authorization"])
            self.send_error(403)

    with serve_http(Mirror) as base_url, pytest.raises(DownloadError, match="HTTP 403") as error_info:
        download.download_url(base_url.replace("://", "://user:secret@"), lambda _: None, "")
    assert headers == ["Basic dXNlcjpzZWNyZXQ="]
    assert "secret" not in str(error_info.value)
