"""Pack what benchmarks/gpu.py needs for a machine that has a CUDA build of torch and no network.

On the GPU machine:  python -m pip list --format=freeze > installed.txt
On this machine:     python benchmarks/gpu_bundle.py pack PARTS --installed installed.txt --python 3.12 --photos DIR
On the GPU machine:  python benchmarks/gpu_bundle.py unpack PARTS/0, and so on in order, as far as the steps need

It omits every package that installed.txt lists, and prints which steps each part enables.
"""

import argparse
import ast
import io
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import requires
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parent.parent.resolve()
WORK_DIRECTORY = REPOSITORY_ROOT / "build/gpu"
UNUSED_PACKAGES = {"datasets", "webdataset", "flask", "onnx", "onnxruntime", "onnxscript"}  # no GPU step imports these
PLATFORM_TAGS = ["manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 36))]
# The GPU machine may have Python 3.12, which lacks these two functions.
BACKPORT_SOURCE = """
import copy as _copy, typing as _typing, typing_extensions as _typing_extensions
_typing.get_protocol_members = _typing_extensions.get_protocol_members
_copy.replace = getattr(_copy, "replace", lambda record, **changes: record.__replace__(**changes))
"""


@dataclass(frozen=True)
class BundleConfig:
    """The GPU machine's installed packages and Python version, and the photos to pair there."""

    installed_packages: set[str]
    python_version: str
    photo_directory: Path


def normalize_package_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def find_missing_packages(names: Iterable[str], installed_packages: set[str]) -> set[str]:
    """Return `names` and their transitive dependencies, except `installed_packages`, whose dependencies are met."""
    from packaging.requirements import Requirement

    missing_packages, queue = set[str](), list(names)
    while queue:
        name = normalize_package_name(queue.pop())
        if name in installed_packages | missing_packages:
            continue
        missing_packages.add(name)
        for requirement in map(Requirement, requires(name) or ()):
            if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                queue.append(requirement.name)
    return missing_packages


def download_wheels(names: set[str], directory: Path, python_version: str) -> None:
    if not names:
        return
    target_options = [f"--platform={tag}" for tag in PLATFORM_TAGS] + [f"--python-version={python_version}"]
    options = ["-q", "--no-deps", "--only-binary=:all:", *target_options, "-d", directory / "wheels"]
    subprocess.run([sys.executable, "-m", "pip", "download", *options, *names], check=True)


def copy_model_as_fp16(
    repository: str, directory: Path, revision: str | None = None, placeholder_filenames: Iterable[str] = ()
) -> None:
    """Copy a model in the Hub cache's layout. The text tower is omitted, since the prompts' embeddings are shipped."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file, save_file

    source = Path(hf_hub_download(repository, "model.safetensors", revision=revision))
    hf_hub_download(repository, "config.json", revision=revision)
    destination = directory / "hub" / source.relative_to(source.parents[3])
    shutil.copytree(source.parents[2], destination.parents[2], ignore=shutil.ignore_patterns("blobs", source.name))
    tensors = {
        name: tensor.astype("f2") if tensor.ndim > 1 and tensor.dtype == "f4" else tensor
        for name, tensor in load_file(source).items()
        if "text_model" not in name
    }
    save_file(tensors, destination, {"format": "pt"})
    for filename in placeholder_filenames:
        destination.with_name(filename).touch()


def add_libraries(directory: Path, config: BundleConfig) -> None:
    """Add the package, in syntax that Python 3.12 accepts, and its missing dependencies."""
    for source in (REPOSITORY_ROOT / "sketchpair").rglob("*.py"):
        destination = directory / "site" / source.relative_to(REPOSITORY_ROOT)
        destination.parent.mkdir(parents=True, exist_ok=True)
        destination.write_text("from __future__ import annotations\n" + ast.unparse(ast.parse(source.read_text())))
    with (directory / "site/sketchpair/__init__.py").open("a") as file:
        file.write(BACKPORT_SOURCE)
    names = find_missing_packages(["sketchpair", "pytest", "tensorboard"], config.installed_packages | {"faiss-cpu"})
    download_wheels(names - {"sketchpair"}, directory, config.python_version)


def add_training_inputs(directory: Path, config: BundleConfig) -> None:
    from sketchpair.categories import load_category_names
    from sketchpair.sketches.quickdraw import fetch_category_file

    (directory / "data/quickdraw").mkdir(parents=True)
    for category in load_category_names():
        shutil.copy(fetch_category_file(category, 1200), directory / "data/quickdraw")
    copy_model_as_fp16("timm/resnet18.a1_in1k", directory)


def add_paper_backbone(directory: Path, config: BundleConfig) -> None:
    copy_model_as_fp16("timm/resnet50.a1_in1k", directory)


def add_pairing_inputs(directory: Path, config: BundleConfig) -> None:
    from sketchpair.models.edges import download_pidinet_checkpoint
    from sketchpair.models.pretrained import PRETRAINED_MODELS

    download_wheels(find_missing_packages(["faiss-cpu"], config.installed_packages), directory, config.python_version)
    shutil.copytree(config.photo_directory, directory / "photos")
    (directory / "data/pidinet").mkdir(parents=True)
    shutil.copy(download_pidinet_checkpoint("pidinet"), directory / "data/pidinet")
    for model in PRETRAINED_MODELS:
        copy_model_as_fp16(model.repository, directory, model.revision, model.filenames)


# Each stage with the steps of gpu.py that it enables, in descending order of value per megabyte.
STAGES = {
    add_libraries: "tests",
    add_training_inputs: "recipe",
    add_paper_backbone: "paper, throughput",
    add_pairing_inputs: "networks, pairing",
}


def pack_bundle(parts_directory: Path, part_size: int, config: BundleConfig) -> None:
    """Concatenate one archive for each stage, and write the result in parts of `part_size` bytes."""
    buffer, end_offsets = io.BytesIO(), []
    for add_stage, steps in STAGES.items():
        with (
            tempfile.TemporaryDirectory() as directory,
            tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive,
        ):
            add_stage(Path(directory), config)
            archive.add(directory, ".")
        end_offsets.append(buffer.tell())
        print(f"{steps}: {buffer.tell() / 2**20:.0f} MB in all, up to part {(buffer.tell() - 1) // part_size}")
    buffer.seek(0)
    for index, content in enumerate(iter(lambda: buffer.read(part_size), b"")):
        (parts_directory / str(index)).mkdir(parents=True)
        (parts_directory / str(index) / f"{index:03d}.part").write_bytes(content)
    (parts_directory / "0/offsets.json").write_text(json.dumps(end_offsets))


def unpack_part(part_directory: Path) -> None:
    """Store one part, and extract each stage that is now complete."""
    received_directory = shutil.copytree(part_directory, WORK_DIRECTORY / "parts", dirs_exist_ok=True)
    content = b"".join(path.read_bytes() for path in sorted(received_directory.glob("*.part")))
    end_offsets = json.loads((received_directory / "offsets.json").read_text())
    for start, end in zip([0, *end_offsets], end_offsets):
        marker_path = received_directory / f"{end}.done"
        if end > len(content) or marker_path.exists():
            continue
        with tarfile.open(fileobj=io.BytesIO(content[start:end])) as archive:
            archive.extractall(WORK_DIRECTORY, filter="data")
        for wheel in WORK_DIRECTORY.glob("wheels/*.whl"):
            shutil.unpack_archive(wheel, WORK_DIRECTORY / "site", "zip")
            wheel.unlink()
        marker_path.touch()
    for package_data in [REPOSITORY_ROOT / "sketchpair/data", *REPOSITORY_ROOT.glob("sketchpair/**/templates")]:
        destination = WORK_DIRECTORY / "site" / package_data.relative_to(REPOSITORY_ROOT)
        shutil.copytree(package_data, destination, dirs_exist_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["pack", "unpack"])
    parser.add_argument("parts", type=Path)
    parser.add_argument("--installed", type=Path, help="the GPU machine's packages, one on each line")
    parser.add_argument("--python", help="the GPU machine's Python version")
    parser.add_argument("--megabytes", type=float, default=33, help="the size of a part")
    parser.add_argument("--photos", type=Path, help="photos to pair, in a directory for each category")
    args = parser.parse_args()
    if args.action == "unpack":
        unpack_part(args.parts)
        return
    if not (args.installed and args.python and args.photos):
        parser.error("pack needs --installed, --python and --photos")
    installed_packages = {
        normalize_package_name(line.partition("==")[0]) for line in args.installed.read_text().split()
    }
    config = BundleConfig(installed_packages | UNUSED_PACKAGES, args.python, args.photos)
    pack_bundle(args.parts, int(args.megabytes * 2**20), config)


if __name__ == "__main__":
    main()
