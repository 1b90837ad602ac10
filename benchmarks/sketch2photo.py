"""Train a small pix2pix generator on each kind of sketch, and give it people's sketches.

Usage: python benchmarks/sketch2photo.py RUN TEST_SET WORK [--sources scribbles,pairs] [--seed N]

RUN pairs product photos on white. TEST_SET has photos/ and sketches.ndjson.gz, whose sketch STEM-N was drawn from the
photo STEM. DINOv2, which pairing never uses, judges the results. WORK gets each source's results and a contact sheet.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image, ImageOps
from scribbles import write_scribble_run
from torch import Tensor, nn
from torch.nn.functional import affine_grid, grid_sample, interpolate, l1_loss, mse_loss, normalize
from transformers import AutoModel

import sketchpair
from sketchpair.evaluation.runs import get_photo_stem
from sketchpair.images.pixels import resize_image
from sketchpair.sketches.raster import rasterize_sketch

# The probability of a traced row. For "scribbles", the traced rows hold them.
TRACED_FRACTIONS = {"scribbles": 1.0, "traced": 1.0, "pairs": 0.0, "mix": 0.5}
IMAGE_SIZE = 64
RENDER_SIZE, LINE_WIDTH = 192, 4
MARGIN_FRACTION = 0.04  # about what `square="subject"` leaves around a product that fills its photo
CHANNELS = (24, 48, 96, 192)
STEP_COUNT, BATCH_SIZE = 1200, 8
LEARNING_RATE = 1e-3
L1_WEIGHT = 50
MAX_JITTER = 0.06  # of the scale and the position, for a sketch and its photo alike
JUDGE, JUDGE_SIZE = "facebook/dinov2-small", 112
MAX_OBJECT_LEVEL = 240
SHEET_COLUMN_COUNT = 20


class Generator(nn.Module):
    """A U-Net from ink [B, 1, S, S] to RGB in [0, 1]."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(create_block(nn.Conv2d, *pair) for pair in pairwise((1, *CHANNELS)))
        self.bottleneck = nn.Conv2d(CHANNELS[-1], CHANNELS[-1], 3, padding=1)
        self.decoder = nn.ModuleList(
            create_block(nn.ConvTranspose2d, 2 * wide, narrow) for wide, narrow in pairwise((*CHANNELS[::-1], 12))
        )
        self.output = nn.Conv2d(12, 3, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        skips = [x := block(x) for block in self.encoder]
        x = self.bottleneck(x).relu()
        for block in self.decoder:
            x = block(torch.cat([x, skips.pop()], 1))
        return self.output(x) + 0.8  # most pixels are white


def create_block(layer_class: type[nn.Module], input_channels: int, output_channels: int) -> nn.Module:
    convolution = layer_class(input_channels, output_channels, 4, 2, 1)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_channels), nn.LeakyReLU(0.2))


def to_tensor(images: list) -> Tensor:
    """Stack uint8 images as float [N, C, IMAGE_SIZE, IMAGE_SIZE] in [0, 1]."""
    arrays = [np.atleast_3d(resize_image(np.asarray(image), IMAGE_SIZE, IMAGE_SIZE)) for image in images]
    return torch.from_numpy(np.stack(arrays)).permute(0, 3, 1, 2) / 255


def load_training_pairs(run: sketchpair.Run, traced_fraction: float) -> tuple[Tensor, Tensor]:
    """Return the exported rows as [N, 4, S, S], with the ink before the RGB, and their sampling weights."""
    dataset = sketchpair.to_dataset(run, traced="add", square="subject", size=RENDER_SIZE, line_width=LINE_WIDTH)
    is_human = np.array(dataset["human"])
    weights = np.where(is_human, (1 - traced_fraction) / is_human.sum(), traced_fraction / (~is_human).sum())
    rows = dataset.select(np.flatnonzero(weights)).select_columns(["conditioning_image", "image"])
    pairs = [
        torch.cat([to_tensor([row["conditioning_image"].convert("L")]), to_tensor([row["image"]])], 1) for row in rows
    ]
    return torch.cat(pairs), torch.from_numpy(weights[weights > 0])


def train_generator(pairs: Tensor, weights: Tensor) -> Generator:
    """Train with pix2pix's L1 loss and a least-squares patch discriminator."""
    generator = Generator().to(memory_format=torch.channels_last)
    discriminator = nn.Sequential(
        nn.Conv2d(4, CHANNELS[0], 4, 2, 1),
        nn.LeakyReLU(0.2),
        create_block(nn.Conv2d, *CHANNELS[:2]),
        nn.Conv2d(CHANNELS[1], 1, 4, padding=1),
    )
    generator_optimizer, discriminator_optimizer = optimizers = [
        torch.optim.Adam(module.parameters(), LEARNING_RATE, (0.5, 0.999), fused=True)
        for module in (generator, discriminator)
    ]

    def compute_adversarial_loss(ink: Tensor, photos: Tensor, target: float) -> Tensor:
        logits = discriminator(torch.cat([ink, photos], 1))
        return mse_loss(logits, torch.full_like(logits, target))

    for step in range(STEP_COUNT):
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - step / STEP_COUNT))
        batch = pairs[torch.multinomial(weights, BATCH_SIZE)]
        jitter = MAX_JITTER * (2 * torch.rand(BATCH_SIZE, 2, 3) - 1) * torch.tensor([[1, 0, 1], [0, 1, 1]])
        grid = affine_grid(torch.eye(2, 3) + jitter, list(batch.shape), align_corners=False)
        ink, photos = grid_sample(batch, grid, padding_mode="border", align_corners=False).split([1, 3], 1)
        generated = generator(ink)
        discriminator_optimizer.zero_grad()
        (compute_adversarial_loss(ink, photos, 1) + compute_adversarial_loss(ink, generated.detach(), 0)).backward()
        discriminator_optimizer.step()
        generator_optimizer.zero_grad()
        loss = compute_adversarial_loss(ink, generated, 1) + L1_WEIGHT * l1_loss(generated, photos)
        loss.backward(inputs=list(generator.parameters()))
        generator_optimizer.step()
    return generator.eval()


def load_test_set(directory: Path) -> tuple[Tensor, Tensor, Tensor]:
    """Return the sketches and the photos, framed as in training, and the index of each sketch's photo."""
    paths, photos = sorted((directory / "photos").iterdir()), []
    for path in paths:
        photo = Image.open(path).convert("RGB")
        x, y, width, height = cv2.boundingRect((np.asarray(photo).min(2) < MAX_OBJECT_LEVEL).view(np.uint8))
        inner_size = round(RENDER_SIZE * (1 - 2 * MARGIN_FRACTION))
        square = ImageOps.pad(photo.crop((x, y, x + width, y + height)), (inner_size, inner_size), color="white")
        photos.append(ImageOps.expand(square, (RENDER_SIZE - inner_size) // 2, "white"))
    sketches = list(sketchpair.read_sketches(next(directory.glob("sketches*"))))
    ink = [
        rasterize_sketch(sketch.centred(RENDER_SIZE, MARGIN_FRACTION), RENDER_SIZE, RENDER_SIZE, LINE_WIDTH)
        for sketch in sketches
    ]
    stems = [path.stem for path in paths]
    return to_tensor(ink), to_tensor(photos), torch.tensor([stems.index(get_photo_stem(s.id)) for s in sketches])


@torch.no_grad()
def embed_images(judge: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """Return DINOv2's normalized class tokens, and its patch tokens, flattened."""
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    batches = ((interpolate(batch, JUDGE_SIZE, mode="bicubic") - mean) / std for batch in images.split(16))
    tokens = torch.cat([judge(batch).last_hidden_state for batch in batches])
    return normalize(tokens[:, 0]), tokens[:, 1:].flatten(1)


def compute_kernel_distance(first: Tensor, second: Tensor) -> float:
    """Return the unbiased squared maximum mean discrepancy of two sets of unit vectors, with KID's cubic kernel."""

    def compute_mean_kernel(a: Tensor, b: Tensor) -> float:
        kernel = (a @ b.T + 1) ** 3
        return float((kernel[~torch.eye(len(a), dtype=torch.bool)] if a is b else kernel).mean())

    within = compute_mean_kernel(first, first) + compute_mean_kernel(second, second)
    return within - 2 * compute_mean_kernel(first, second)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "test_set", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--sources", default=",".join(TRACED_FRACTIONS))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.work.mkdir(exist_ok=True)
    run, judge = sketchpair.Run.open(args.run), AutoModel.from_pretrained(JUDGE)
    ink, photos, targets = load_test_set(args.test_set)
    photo_embeddings, photo_patches = embed_images(judge, photos)
    sheet_rows = [photos[targets], 1 - ink.expand(-1, 3, -1, -1)]
    print("| Trained on | Top-1 | Top-10 | Kernel distance |\n|---|---|---|---|")
    for source in args.sources.split(","):
        results_path = args.work / f"{source}-{args.seed}.pt"
        if not results_path.exists():
            torch.manual_seed(args.seed)
            source_run = write_scribble_run(run, args.work / "scribbles") if source == "scribbles" else run
            generator = train_generator(*load_training_pairs(source_run, TRACED_FRACTIONS[source]))
            with torch.no_grad():
                generated = generator(ink).clamp(0, 1)
            torch.save([generated, *embed_images(judge, generated)], results_path)
        generated, embeddings, patches = torch.load(results_path)
        # Each side is centered, so that what all generated images have in common does not favor a few photos.
        scores = normalize(patches - patches.mean(0)) @ normalize(photo_patches - photo_patches.mean(0)).T
        ranks = (scores > scores.gather(1, targets[:, None])).sum(1)
        figures = (
            (ranks < 1).float().mean(),
            (ranks < 10).float().mean(),
            compute_kernel_distance(embeddings, photo_embeddings),
        )
        print(f"| {source} |", " | ".join(f"{figure:.3f}" for figure in figures), "|", flush=True)
        sheet_rows.append(generated)
    columns = np.linspace(0, len(ink) - 1, SHEET_COLUMN_COUNT).astype(int)
    sheet = torch.cat([torch.cat(list(images[columns]), 2) for images in sheet_rows], 1)
    Image.fromarray((255 * sheet).byte().permute(1, 2, 0).numpy()).save(args.work / f"sheet-{args.seed}.png")


if __name__ == "__main__":
    main()
