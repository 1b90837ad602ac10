"""The access checks and the validation of requests."""

import re

import pytest
from support.review import SECRET, ReviewClient
from support.synthetic import draw_photo, save_image


@pytest.fixture
def run(shared_run, copy_run):
    return copy_run(shared_run)


@pytest.fixture
def client(run):
    return ReviewClient(run)


def test_post_from_another_origin_is_forbidden(run, client):
    for origin in (None, "null", "http://localhost:81", "https://example.org"):
        assert client.post_review("a/x.jpg", origin, rejected=True).status_code == 403
    assert not run.read_reviews()


def test_get_cannot_change_the_review(client):
    assert client.get("undo").status_code == 405


def test_foreign_host_header_is_refused(client):
    assert client.http_client.get(f"/{SECRET}/", headers={"Host": "example.org"}).status_code == 400


def test_url_without_the_secret_is_not_found(client):
    for path in ("/", "/guess/"):
        assert client.http_client.get(path).status_code == 404


def test_content_security_policy_allows_only_the_pages_script(client):
    response = client.get("")
    (nonce,) = re.findall(r'<script nonce="(.+)">', response.text)
    assert response.headers["Content-Security-Policy"].startswith(f"default-src 'none'; script-src 'nonce-{nonce}';")
    assert nonce not in client.get("").text


def test_photo_is_served_without_metadata(client):
    response = client.get("photo/large", photo="turned.jpg")
    assert response.mimetype == "image/jpeg"
    assert b"secret-artist" not in response.data


def test_only_paired_photos_are_served(run, client):
    for name in ("../run/settings.json", str(run.images / "turned.jpg"), "@broken.jpg"):
        response = client.get("photo/large", photo=name)
        assert (response.status_code, response.mimetype) == (400, "text/plain")
        assert name in response.text
    assert client.get("settings.json").status_code == 404


def test_unknown_sketch_or_object_is_refused(run, client):
    for response, expected_text in [
        (client.post_review("a/x.jpg", sketches=["unknown-id"]), "unknown-id"),
        (client.post_review("a/x.jpg", objects={3: {"rejected": True}}), "object 3"),
        (client.post_correction("a/x.jpg", "fish", object_number=3), "object 3"),
    ]:
        assert response.status_code == 400
        assert expected_text in response.text
    assert not run.read_reviews()


def test_invalid_box_is_refused(run, client):
    for box in ([500, 500, 600, 600], [50, 50, 50, 90], [1, 2, 3], [0, 0, None, 9], [0, 0, float("inf"), 9]):
        assert client.post_correction("a/x.jpg", box=box).status_code == 400
    assert not run.read_reviews()


def test_incomplete_request_is_refused(run, client):
    assert client.post("decisions", description="without changes").status_code == 400
    assert not run.read_reviews()


def test_search_without_strokes_is_refused(client):
    assert client.post("search", strokes=[]).status_code == 400


def test_page_is_stale_after_pair_changes_the_run(pair, image_directory, tmp_path):
    run = pair(image_directory, out=tmp_path / "run")
    stale_client = ReviewClient(run)
    save_image(draw_photo("cat", 9), image_directory / "new.png")
    run = pair(image_directory, out=run.folder)
    assert stale_client.post_review("cat/0.png", rejected=True).status_code == 409
    assert ReviewClient(run).post_review("new.png", rejected=True).status_code == 200
