"""Making review decisions without a browser."""

import json
import re

from sketchpair import Run
from sketchpair.reviewing.app import create_app
from sketchpair.reviewing.corrector import ModelOptions
from sketchpair.reviewing.photo_search import BackgroundPhotoSearch

from .fake_models import FakePhotoModel

SECRET = "secret"
PAGE_ORIGIN = "http://localhost"  # of Flask's test client


class ReviewClient:
    """Sends the requests of one review page to a new application, in this process.

    Args:
        run: The run to review.
        **model_options: Fields of `ModelOptions`.
    """

    def __init__(self, run, **model_options):
        options = ModelOptions(**{"device": "cpu", "photo_model": FakePhotoModel(), **model_options})
        self.http_client = create_app(run, options, BackgroundPhotoSearch("cpu"), SECRET).test_client()
        html = self.http_client.get(f"/{SECRET}/").text
        self._run_version = _parse_constant(html, "RUN_VERSION")
        self._last_step = _parse_constant(html, "INITIAL_UPDATE")["lastStep"]

    def get(self, path, **query):
        return self.http_client.get(f"/{SECRET}/{path}", query_string={"version": self._run_version, **query})

    def post(self, path, origin=PAGE_ORIGIN, **body):
        response = self.http_client.post(
            f"/{SECRET}/{path}",
            query_string={"version": self._run_version},
            json={"lastStep": self._last_step, **body},
            headers={"Origin": origin} if origin else {},
        )
        if response.status_code == 200:
            self._last_step = response.json["lastStep"]
        return response

    def post_review(self, photo, origin=PAGE_ORIGIN, *, rejected=False, checked=True, sketches=(), objects=None):
        """Replace the review of `photo`. `sketches` are rejected ids, and `objects` maps numbers to flags."""
        change = {"rejected": rejected, "checked": checked, "rejectedSketchIds": sketches, "objects": objects or {}}
        return self.post("decisions", origin, description="a decision", changes=[[photo, change]], corrections=[])

    def post_correction(self, photo, category=None, box=None, object_number=0):
        correction = {"photo": photo, "object": object_number, "category": category, "box": box}
        return self.post("decisions", description="a correction", changes=[], corrections=[correction])


def post_decision(run, photo, **fields):
    """Save one decision in `run` as the review page would. `fields` are those of `ReviewClient.post_review`."""
    response = ReviewClient(Run.open(run, for_writing=True)).post_review(photo, **fields)
    assert response.status_code == 200, response.text


def read_photo_column(run, photo, column):
    """Return `column` of the reviewed rows of `photo`, by object and rank."""
    table = Run.open(run).table().sort_by([("object", "ascending"), ("rank", "ascending")])
    return [row[column] for row in table.to_pylist() if row["photo"] == photo]


def _parse_constant(html, name):
    return json.loads(re.search(rf"^const {name} = (.*);$", html, re.MULTILINE)[1])
