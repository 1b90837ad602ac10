"""Refit the shipped segmentation head, outliner.safetensors.

It learns an object's mask from SigLIP's tokens of a crop around its box. The masks are those of scenes/train, those of
the first, third, fifth... category of subjects, and SAM 2.1's for OWL-ViT's boxes on the same half of photos/cluttered.
"""

import argparse
import json
from functools import cache
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
import torch
from pycocotools import mask as coco_mask
from safetensors.torch import save_file
from torch.nn.functional import binary_cross_entropy_with_logits, dropout

from sketchpair.categories import get_prompts, load_category_names
from sketchpair.geometry import compute_mask_box
from sketchpair.images.decode import load_photo
from sketchpair.images.pixels import resize_image
from sketchpair.images.region import Region
from sketchpair.models.detectors import DETR_IMAGE_SIZE
from sketchpair.models.factory import create_open_vocabulary_detector
from sketchpair.models.photo_model import SEGMENTATION_HEAD_PATH, SIGLIP_IMAGE_SIZE
from sketchpair.models.siglip import MASK_UPSCALE, TOKEN_GRID_SIZE, SegmentationHead, SiglipImageEncoder
from sketchpair.runtime.backend import Backend

SAM_REPOSITORY = "facebook/sam2.1-hiera-tiny"
MIN_DETECTION_SCORE = 0.12
MIN_SAM_PREDICTED_IOU = 0.7
MIN_COCO_BOX_AREA = 1500  # in pixels
BOX_JITTER = 0.02  # the standard deviation of each coordinate, as a fraction of the box's side
MASK_SIZE = TOKEN_GRID_SIZE * MASK_UPSCALE
STEP_COUNT = 2000
BATCH_SIZE = 24
CHANNEL_DROPOUT = 0.3


@cache
def load_teachers():
    """Return OWL-ViT, and SAM's processor and model."""
    from transformers import Sam2Model, Sam2Processor

    phrases_by_category = {category: get_prompts(category) for category in load_category_names()}
    return (
        create_open_vocabulary_detector(Backend(), phrases_by_category),
        Sam2Processor.from_pretrained(SAM_REPOSITORY),
        Sam2Model.from_pretrained(SAM_REPOSITORY, dtype=torch.bfloat16),
    )


@torch.no_grad()
def segment_with_sam(pixels, category):
    """Return SAM's boolean mask in OWL-ViT's best box for `category`. It is empty if either model scores too low."""
    detector, processor, sam = load_teachers()
    (detections,) = detector.detect([pixels])
    scores = detections.scores[:, np.equal(detector.class_names, category)].max(1)
    box = detections.boxes[scores.argmax()] * np.tile(pixels.shape[1::-1], 2)
    inputs = processor(pixels, input_boxes=[[box.tolist()]], return_tensors="pt").to(torch.bfloat16)
    outputs = sam(inputs.pixel_values, input_boxes=inputs.input_boxes, multimask_output=False)
    mask = cv2.resize(outputs.pred_masks[0, 0, 0].float().numpy(), pixels.shape[1::-1]) > 0
    return mask & (scores.max() >= MIN_DETECTION_SCORE and outputs.iou_scores.item() >= MIN_SAM_PREDICTED_IOU)


def iter_coco_examples(data_directory):
    """Yield a photo and a boolean mask for each large object of scenes/train."""
    dataset = json.loads((data_directory / "scenes/train.json").read_text())
    paths = {image["id"]: data_directory / "scenes/train" / image["file_name"] for image in dataset["images"]}
    for annotation in dataset["annotations"]:
        if not annotation["iscrowd"] and np.prod(annotation["bbox"][2:]) > MIN_COCO_BOX_AREA:
            yield load_photo(paths[annotation["image_id"]]).pixels, coco_mask.decode(annotation["segmentation"]) > 0


def iter_subject_examples(data_directory):
    """Yield a photo and a boolean mask for the fitting half of subjects."""
    for directory in sorted((data_directory / "subjects/photos").iterdir())[::2]:
        for path in sorted(directory.iterdir()):
            mask_path = data_directory / "subjects/masks" / directory.name / f"{path.stem}.png"
            yield load_photo(path).pixels, load_photo(mask_path).pixels[..., 0] > 127


def iter_sam_examples(data_directory, cache_directory):
    """Yield a photo and SAM's boolean mask for every other photo in the fitting half of photos/cluttered."""
    for directory in sorted((data_directory / "photos/cluttered").iterdir())[::2]:
        for path in sorted(directory.iterdir())[::2]:
            pixels, mask_path = load_photo(path, DETR_IMAGE_SIZE).pixels, cache_directory / f"{path.stem}.npy"
            if not mask_path.exists():
                np.save(mask_path, segment_with_sam(pixels, directory.name))
            yield pixels, np.load(mask_path)


def encode_examples(examples):
    """Return tokens [N, 196, 3072] and soft masks [N, 56, 56] of two crops of each object, one of them mirrored."""
    encoder, rng = SiglipImageEncoder().eval().requires_grad_(False), np.random.default_rng(0)
    tokens, targets = [], []
    for pixels, mask in examples:
        if not mask.any():
            continue
        for column_step in (1, -1):
            box = compute_mask_box(mask)
            box += rng.normal(0, BOX_JITTER, 4) * np.tile(box[2:] - box[:2], 2)
            window = Region(mask, np.maximum(box, 0).round().astype(int)).context_window
            crop = resize_image(pixels[window], SIGLIP_IMAGE_SIZE, SIGLIP_IMAGE_SIZE)[:, ::column_step].copy()
            with torch.autocast("cpu", torch.bfloat16):
                _, mask_tokens, _ = encoder.compute_tokens(torch.tensor(crop)[None])
            tokens.append(mask_tokens[0].bfloat16())
            target = resize_image(mask[window].astype(np.uint8) * 255, MASK_SIZE, MASK_SIZE)[:, ::column_step]
            targets.append(torch.tensor(target / 255).float())
    return torch.stack(tokens), torch.stack(targets)


def train_head(tokens, targets):
    """Return a head that is trained with binary cross-entropy and soft IoU."""
    torch.manual_seed(0)
    head = SegmentationHead()
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.2)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=3e-3, total_steps=STEP_COUNT)
    for _ in range(STEP_COUNT):
        indices = torch.randint(len(tokens), (BATCH_SIZE,))
        with torch.autocast("cpu", torch.bfloat16):
            channel_mask = dropout(torch.ones(BATCH_SIZE, 1, tokens.shape[2]), CHANNEL_DROPOUT).bfloat16()
            logits = head(tokens[indices] * channel_mask).float()
        predicted, expected = logits.sigmoid(), targets[indices]
        soft_iou = (predicted * expected).sum((1, 2)) / (predicted + expected - predicted * expected).sum((1, 2))
        optimizer.zero_grad()
        (binary_cross_entropy_with_logits(logits, expected) - soft_iou.mean()).backward()
        optimizer.step()
        scheduler.step()
    print(f"{len(tokens)} crops. The last batch's soft IoU is {soft_iou.mean():.3f}.")
    return head


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="the benchmark sets")
    parser.add_argument("cache_directory", type=Path, help="keeps SAM's masks, which take two seconds each")
    arguments = parser.parse_args()
    arguments.cache_directory.mkdir(exist_ok=True)

    examples = chain(
        iter_coco_examples(arguments.data_directory),
        iter_subject_examples(arguments.data_directory),
        iter_sam_examples(arguments.data_directory, arguments.cache_directory),
    )
    head = train_head(*encode_examples(examples))
    save_file({name: tensor.half().contiguous() for name, tensor in head.state_dict().items()}, SEGMENTATION_HEAD_PATH)


if __name__ == "__main__":
    main()
