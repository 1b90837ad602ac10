import pytest
from support.synthetic import draw_textured_photo, save_image


@pytest.fixture(scope="session")
def split_run(pair, tmp_path_factory):
    """A read-only run of three test photos and twelve training photos."""
    root = tmp_path_factory.mktemp("pairs")
    for seed in range(15):
        split, category = "test" if seed < 3 else "train", ["cat", "fish", "house"][seed % 3]
        save_image(draw_textured_photo(seed, category), root / "in" / split / f"{seed}.png")
    return pair(root / "in", out=root / "run")
