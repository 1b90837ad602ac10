import numpy as np
import pytest

from sketchpair.metrics import l2_normalize
from sketchpair.models.descriptors import GridDescriptor
from sketchpair.sketches.sketch import MARGIN_FRACTION


@pytest.fixture(scope="module")
def encodings():
    """The embeddings and tokens of three random images."""
    rng = np.random.default_rng(0)
    return l2_normalize(rng.standard_normal((3, 768), np.float32)), rng.standard_normal((3, 14, 14, 1536), np.float32)


def test_a_batch_has_each_images_normalized_descriptor(encodings):
    embeddings, tokens = encodings
    expected = GridDescriptor.from_tokens("sketch", embeddings[1], tokens[1])
    assert np.allclose(GridDescriptor.from_tokens("sketch", *encodings)[1].flat_vector, expected.flat_vector, atol=1e-6)
    assert [np.linalg.norm(expected.grid), np.linalg.norm(expected.global_embedding)] == pytest.approx([1, 1])


def test_a_box_whose_square_is_the_whole_image_gives_the_images_descriptor(encodings):
    embedding, tokens = encodings[0][0], encodings[1][0]
    box = 100 * np.array([MARGIN_FRACTION, 0.4, 1 - MARGIN_FRACTION, 0.6])
    expected = GridDescriptor.from_tokens("photo", embedding, tokens).flat_vector
    assert np.allclose(GridDescriptor.from_box(embedding, tokens, box, (100, 100)).flat_vector, expected, atol=1e-5)


def test_a_descriptor_is_most_similar_to_itself_at_both_resolutions(encodings):
    batch = GridDescriptor.from_tokens("sketch", *encodings)
    assert batch[1].compute_similarities(batch.quantized_grid, batch.coarse_vector).argmax() == 1
    assert (batch.coarse_vector @ batch[1].coarse_vector).argmax() == 1


def test_a_batch_of_queries_scores_as_each_does_alone(encodings):
    batch = GridDescriptor.from_tokens("sketch", *encodings)
    others = batch.quantized_grid[1:], batch.coarse_vector[1:]
    expected = [batch[row].compute_similarities(*others) for row in range(len(batch.grid))]
    assert np.allclose(batch.compute_similarities(*others), expected, atol=1e-5)
