import socket
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import pytest
from support.commands import run_cli
from support.review import post_decision

import sketchpair
from sketchpair.errors import InvalidArgumentError, InvalidInputError
from sketchpair.reviewing.server import ReviewServer


def test_command_serves_on_loopback_and_frees_its_port(shared_run, copy_run, monkeypatch):
    pages = {}

    def download_page(server):
        with build_opener(ProxyHandler({})).open(server.url) as response:
            pages[server.url] = response.read().decode()

    monkeypatch.setattr(ReviewServer, "wait", download_page)
    result = run_cli("review", copy_run(shared_run).folder)
    ((url, html),) = pages.items()
    assert url in result.output
    assert url.startswith("http://127.0.0.1:")
    assert "turned.jpg" in html
    assert str(shared_run.images) not in html
    socket.create_server(("127.0.0.1", urlsplit(url).port)).close()


def test_port_in_use_raises(shared_run):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(InvalidArgumentError, match=f"`port`.*{port}"):
            sketchpair.review(shared_run, port)


def test_directory_that_is_not_a_run_raises(tmp_path):
    with pytest.raises(InvalidInputError, match=tmp_path.name):
        sketchpair.review(tmp_path)


def test_close_updates_the_report_of_a_run_copied_without_hidden_files(shared_run, copy_run):
    run = copy_run(shared_run)
    (run.folder / ".sketchpair").unlink()
    original_html = run.report.read_text()
    with sketchpair.review(run):
        post_decision(run, "a/x.jpg", rejected=True)
    assert run.report.read_text() != original_html
