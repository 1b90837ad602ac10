from support.synthetic import SKETCHES

from sketchpair.training.augmentation import generate_augmented_sketches


def generate_point_bytes(count):
    return [sketch.points.tobytes() for sketch in generate_augmented_sketches(SKETCHES[:3], count, seed=0)]


def test_a_larger_count_extends_the_same_sequence():
    assert generate_point_bytes(60)[:20] == generate_point_bytes(20)


def test_augmented_sketches_are_distinct():
    assert len(set(generate_point_bytes(60))) == 60
