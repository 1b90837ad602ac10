import pytest
import torch

from sketchpair.errors import InvalidArgumentError
from sketchpair.models.encoders.architecture import Architecture
from sketchpair.models.encoders.backbones import MomentFrame, ResNet, Student


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet10t"])
def test_the_folded_stem_equals_a_resnet_on_normalized_black_on_white_rgb(name):
    torch.manual_seed(0)
    backbone, images = ResNet(name, False, 32).eval(), torch.rand(2, 1, 32, 32)
    mean, std = (torch.tensor(backbone.model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    assert torch.allclose(backbone(images), backbone.model((1 - images - mean) / std), atol=1e-5)


def test_the_moment_frame_ignores_the_inks_position():
    images = torch.zeros(2, 1, 64, 64)
    images[0, 0, 10:30, 10:20] = images[1, 0, 30:50, 40:50] = 1
    first, second = MomentFrame(16)(images)
    assert torch.allclose(first, second, atol=0.01)


@pytest.mark.parametrize("setting", [{"size": 64}, {"mirror": True}])
def test_a_student_refuses_an_unsupported_setting(setting):
    architecture = Architecture("resnet10t", **{"size": 112, "dimensions": 0, "attention": 1} | setting)
    with pytest.raises(InvalidArgumentError, match=next(iter(setting))):
        Student(architecture, pretrained=False)
