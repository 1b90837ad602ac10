from functools import partial

import pytest
from support.fake_gallery import create_fake_matcher, get_match_ids, match_query


@pytest.fixture
def create_matcher(monkeypatch, tmp_path):
    """`create_fake_matcher`, without its first two arguments."""
    return partial(create_fake_matcher, monkeypatch, tmp_path)


@pytest.fixture
def rank_ids(create_matcher):
    """A function that matches one query against `specs`, and returns the ids of the matches, best first."""

    def rank_ids(specs, query=None, **matcher_options):
        return get_match_ids(match_query(create_matcher(specs, **matcher_options), query))

    return rank_ids
