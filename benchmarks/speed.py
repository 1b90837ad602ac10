"""Time the reference and sketchpair in one run.

Usage: python benchmarks/speed.py DATA WORK [--only pair,edges]

Each row is a new process with warm caches, start-up included, with its peak resident memory. Keep the machine
otherwise idle. `--prepare` only creates the inputs and warms the caches.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from itertools import product
from pathlib import Path

from PIL import Image, ImageOps

BENCHMARK_DIRECTORY = Path(__file__).parent.resolve()
CLI = ["-m", "sketchpair_cli"]
SECTIONS = ["peers", "pair", "objects", "first_run", "sources", "edges", "sketches", "search", "scale"]


def time_process(label: str, *arguments: object, item_count: int = 0, **variables: object) -> tuple[float, str]:
    """Run Python with `arguments` and the environment `variables`, and print a table row unless `label` is empty.

    Returns:
        Items per second, and the process's standard output.
    """
    start_time = time.perf_counter()
    with Path("errors.log").open("a") as log_file:
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ | {name: str(value) for name, value in variables.items()},
            stdout=subprocess.PIPE,
            stderr=log_file,
            text=True,
        )
    assert process.stdout is not None
    output = process.stdout.read().strip()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start_time
    if status:
        sys.exit(f"{label} failed: see {Path(log_file.name).resolve()}")
    if label:
        is_script = isinstance(arguments[0], Path)  # another benchmark, which prints its own result
        result = f"{item_count / seconds:,.1f} a second" if item_count else output if is_script else ""
        print(f"| {label} | {seconds:.2f} s | {usage.ru_maxrss / 2**20:.2f} GB | {result} |", flush=True)
    return item_count / seconds, output


def time_command(label: str, *arguments: object, item_count: int = 0, **variables: object) -> float:
    """Time `sketchpair *arguments`, and return items per second."""
    return time_process(label, *CLI, *arguments, item_count=item_count, **variables)[0]


def time_call(label: str, expression: str, item_count: int = 0) -> None:
    """Time `sketchpair.<expression>` in a new interpreter."""
    time_process(label, "-c", f"import sketchpair; sketchpair.{expression}", item_count=item_count)


def time_reference(task: str, photo_directory: str, photo_count: int) -> float:
    """Return the reference's photos per second."""
    label = f"the reference's {task}, {photo_count} photos (photos a second)"
    return float(time_process(label, BENCHMARK_DIRECTORY / "reference.py", task, photo_directory, photo_count)[1])


def clear_directory(name: str = "out") -> str:
    """Delete the directory `name`, and return that name."""
    shutil.rmtree(name, ignore_errors=True)
    return name


class SpeedBenchmark:
    """The sections of the benchmark. They run with WORK as the current directory.

    Args:
        data_directory: The benchmark sets.
        round_count: How many times `time_peers` repeats its commands.
        baseline_checkout: A checkout of another release, which `time_peers` also times.
    """

    def __init__(self, data_directory: Path, round_count: int, baseline_checkout: Path | None) -> None:
        self.data_directory = data_directory
        self.round_count = round_count
        self.baseline_checkout = baseline_checkout
        self.photo_paths = sorted(data_directory.glob("photos/cluttered/*/*.jpg"))
        self.gallery_path = next(data_directory.glob("quickdraw/cat.*"))
        self.sketch_path = data_directory / "sketch-formats/svg/airplane/1.svg"
        self.no_model_options = ["--match", "edges", "--edges", "canny", "--k", 10, "--sketches", self.gallery_path]

    def write_photos(self, name: str, photo_count: int, size: tuple[int, int]) -> str:
        """Fill the directory `name` with real photos of `size`, spread over the categories, and return that name."""
        directory, stride = Path(name), max(1, len(self.photo_paths) // photo_count)
        directory.mkdir(exist_ok=True)
        for index in range(len(list(directory.iterdir())), photo_count):
            if index >= len(self.photo_paths):
                os.link(directory / f"{index % len(self.photo_paths)}.jpg", directory / f"{index}.jpg")
            else:
                image = Image.open(self.photo_paths[index * stride]).convert("RGB")
                ImageOps.fit(image, size).save(directory / f"{index}.jpg", quality=92)
        return name

    def prepare_inputs(self) -> None:
        """Create the inputs, and cache whatever a first use would download, convert, embed or index."""
        if Path("prepared").exists():
            return
        time_command("", "pair", self.write_photos("ordinary", 300, (500, 375)), "--out", clear_directory())
        time_command("", "pair", self.write_photos("phone", 49, (4000, 3000)), "--out", clear_directory())
        time_command("", "edges", self.write_photos("one", 1, (500, 375)), "--out", clear_directory())
        time_command("", "pair", "one", "--out", clear_directory(), *self.no_model_options)
        time_command("", "search", self.sketch_path, "--sketches", self.gallery_path)
        self.write_photos("square", 40, (512, 512))
        for photo_count in (1000, 10_000):
            self.write_photos(str(photo_count), photo_count, (256, 192))
        Path("sketches").mkdir(exist_ok=True)
        for path in sorted(self.data_directory.glob("quickdraw/b*"))[:20]:
            shutil.copyfile(path, Path("sketches") / path.name)
        Path("prepared").touch()

    def time_peers(self) -> None:
        """Interleave the commands and report the best round of each, since a shared machine's speed drifts."""
        scene_directory = self.data_directory / "scenes/val"
        # Each label's Python arguments, photo count and environment variables.
        commands: dict[str, tuple[list, int, dict]] = {
            "pair, 300 photos": ([*CLI, "pair", "ordinary"], 300, {}),
            "pair --objects all, 49 scenes": ([*CLI, "pair", scene_directory, "--objects", "all"], 49, {}),
        }
        if checkout := self.baseline_checkout:
            variables = {"PYTHONPATH": checkout, "SKETCHPAIR_CACHE": Path("baseline-cache").resolve()}
            commands[f"{checkout.name}: pair, 300 photos"] = ["-m", "cli", "pair", "ordinary"], 300, variables
        rates = defaultdict(list)
        for _ in range(self.round_count):
            rates["reference"].append(time_reference("pair", "ordinary", 6))
            for label, (arguments, photo_count, variables) in commands.items():
                rate, _ = time_process(
                    label, *arguments, "--out", clear_directory(), item_count=photo_count, **variables
                )
                rates[label].append(rate)
        for label in commands:
            print(f"| {label}, against the reference | | | {max(rates[label]) / max(rates['reference']):.1f}x |")

    def time_pair(self) -> None:
        time_command("--help", "--help")
        time_command("", "pair", "ordinary", "--out", clear_directory("run"))
        time_command("pair, nothing left to do", "pair", "ordinary", "--out", "run")
        time_command("pair, 49 photos of 12 MP", "pair", "phone", "--out", clear_directory(), item_count=49)
        time_command("pair, one photo", "pair", "one", "--out", clear_directory())
        time_call("pair(), one photo", f"pair('one', out='{clear_directory()}')")
        export_arguments = ["run", "--out", clear_directory(), "--include-unsure"]
        time_command("export, 1,500 pairs", "export", *export_arguments, item_count=1500)
        time_call("to_dataset(), 1,500 pairs", "to_dataset('run', include_unsure=True)", 1500)
        time_command("publish --dry-run", "publish", "out", "--repo", "a/b", "--dry-run", clear_directory("upload"))
        label_rows = [f"{index}.jpg,{self.photo_paths[index * 3].parent.name}\n" for index in range(300)]
        Path("labels.csv").write_text("".join(label_rows))
        time_command("evaluate, a run", "evaluate", "run", "--labels", "labels.csv")

    def time_objects(self) -> None:
        scene_directory, annotations_path = self.data_directory / "scenes/val", self.data_directory / "scenes/val.json"
        for option, value in (("--objects", "main"), ("--annotations", annotations_path), ("--objects", "all")):
            for label in ("", f"pair {option} {Path(value).name}, 49 scenes"):  # the first warms the caches
                arguments = [scene_directory, option, value, "--out", clear_directory("scenes")]
                time_command(label, "pair", *arguments, item_count=49)
        export_arguments = ["scenes", "--scenes", "--include-unsure", "--out", clear_directory()]
        time_command("export --scenes", "export", *export_arguments, item_count=245)
        time_call("to_dataset(scenes=True)", "to_dataset('scenes', scenes=True, include_unsure=True)", 245)
        time_command("evaluate --annotations", "evaluate", "scenes", "--annotations", annotations_path)

    def time_first_run(self) -> None:
        cache_directory = Path(clear_directory("empty-cache")).resolve()
        arguments = ["pair", "ordinary", "--out", clear_directory()]
        time_command("pair, 300 photos, empty cache", *arguments, SKETCHPAIR_CACHE=cache_directory)

    def time_sources(self) -> None:
        """Time each source at two sizes. Only `pair_image` runs the photo model, so that the others measure reading."""
        script = BENCHMARK_DIRECTORY / "photo_sources.py"
        for count in (30, 300):
            time_process(f"pair_image(), {count} photos", script, "pair_image", "ordinary", count, item_count=count)
        for kind, count in product(("images", "dataset", "shards"), (300, 3000)):
            photo_directory = self.write_photos(str(count), count, (256, 192))
            time_process("", script, "write", photo_directory, count)
            arguments = [kind, photo_directory, count, clear_directory(), self.gallery_path]
            time_process(f"pair() on {kind}, {count:,}", script, *arguments, item_count=count)

    def time_edges(self) -> None:
        reference_rate = time_reference("edges", "square", 8)
        rate = time_command("edges, 40 photos at 512 px", "edges", "square", "--out", clear_directory(), item_count=40)
        print(f"| edges against controlnet_aux | | | {rate / reference_rate:.1f}x |")
        time_call("write_edges(), one photo", f"write_edges('one', '{clear_directory()}')")

    def time_sketches(self) -> None:
        time_command("embed, 23,000 sketches", "embed", "sketches", "--out", "out.npz", item_count=23_000)
        time_call("embed(), one sketch", f"embed({str(self.sketch_path)!r})")
        time_command("search, one in 1,200", "search", self.sketch_path, "--sketches", self.gallery_path)
        shoe_directory = self.data_directory / "shoes/train"
        shutil.copytree(shoe_directory / "photos", clear_directory("shoes"), copy_function=shutil.copyfile)
        for label, count in (("search --photos, indexing 304", 304), ("search --photos, indexed", 0)):
            time_command(label, "search", shoe_directory / "sketches/1.png", "--photos", "shoes", item_count=count)
        time_process("transforms", BENCHMARK_DIRECTORY / "transforms.py")

    def time_search(self) -> None:
        for count in (407_000, 5_000_000):
            for label in ("", f"search among {count:,}"):  # the first builds the index
                time_process(label, BENCHMARK_DIRECTORY / "gallery_search.py", count, ".")

    def time_scale(self) -> None:
        """Time large runs without the photo model, whose memory is constant, to measure the run's own overhead."""
        for count in (1000, 10_000):
            arguments = [count, "--out", clear_directory("large"), *self.no_model_options]
            time_command(f"pair --match edges, {count:,} photos", "pair", *arguments, item_count=count)
        export_arguments = ["large", "--out", clear_directory()]
        time_command("export, 100,000 pairs at 256 px", "export", *export_arguments, item_count=100_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", default=",".join(SECTIONS))
    parser.add_argument("--against", type=Path, help="a checkout of another release, to time too")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--prepare", action="store_true")
    args = parser.parse_args()
    benchmark = SpeedBenchmark(args.data.resolve(), args.rounds, args.against and args.against.resolve())
    os.environ["SKETCHPAIR_DATA"] = str(benchmark.data_directory)
    args.work.mkdir(parents=True, exist_ok=True)
    os.chdir(args.work)
    benchmark.prepare_inputs()
    for section in [] if args.prepare else args.only.split(","):
        getattr(benchmark, f"time_{section}")()


if __name__ == "__main__":
    main()
