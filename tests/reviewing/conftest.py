import pytest
from support.fake_models import FakePhotoModel

import sketchpair


@pytest.fixture
def review_servers():
    """The servers that `open_review` has started. They are closed after the test."""
    servers = []
    yield servers
    for server in servers:
        server.close()


@pytest.fixture
def open_review(copy_run, page, review_servers):
    """A function that serves a copy of a run, opens it in `page`, waits for every preview and returns the copy."""
    from playwright.sync_api import expect

    def open_copy(original_run):
        run = copy_run(original_run)
        server = sketchpair.review(run, device="cpu", photo_model=FakePhotoModel())
        review_servers.append(server)
        page.goto(server.url)
        expect(page.locator(".pair")).to_have_count(len(run.table(["rank"])))
        return run

    return open_copy
