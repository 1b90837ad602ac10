import numpy as np
import pytest
from support.fake_models import FakePhotoModel
from support.scripted_scenes import create_photo
from support.synthetic import draw_photo

from sketchpair.detection.vision_models import VisionModels
from sketchpair.errors import UnreadableImageError
from sketchpair.images.region import Region

PIXELS = np.asarray(draw_photo())


@pytest.mark.parametrize("with_tokens", [False, True])
def test_features_have_tokens_only_if_the_model_returns_them(with_tokens):
    (features,) = VisionModels(FakePhotoModel(with_tokens), {}).encode_photos([PIXELS])
    assert features.window == (0, 0, 160, 120)
    assert (features.tokens is not None) == with_tokens


def test_a_crops_window_is_its_box_with_context_inside_the_photo():
    photo = create_photo(0)
    region = Region.from_box((50, 100, 150, 200), photo)
    (features,) = VisionModels(FakePhotoModel(), {}).encode_crops([(photo.pixels, region)])
    assert features.window == (41, 91, 159, 200)


@pytest.mark.parametrize("output_name", ["embeddings", "subject_masks"])
def test_a_non_finite_output_makes_the_photo_unreadable(output_name):
    class NanModel(FakePhotoModel):
        def encode_images(self, images):
            encodings = super().encode_images(images)
            getattr(encodings, output_name)[0] = np.nan
            return encodings

    with pytest.raises(UnreadableImageError):
        VisionModels(NanModel(), {}).encode_photos([PIXELS])
