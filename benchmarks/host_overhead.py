"""Time `pair` without its networks.

Usage: python benchmarks/host_overhead.py PHOTOS WORK [--times 10] [--profile]

A first pass pairs PHOTOS and records each network's outputs. Later passes replay them, so that everything else does
its real work, including writing the run. Each figure is the difference between a pass over PHOTOS and one over
`--times` as many, which cancels start-up. The best round of each pass counts. Batches and threads are those of CUDA.
"""

import argparse
import cProfile
import math
import os
import pickle
import pstats
import shutil
import time
import zlib
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np

import sketchpair
from sketchpair.pairing import executors
from sketchpair.runtime.backend import Backend

# Network outputs by recording path, network and input checksum. Each process loads a recording once.
RECORDINGS: dict[Path, dict[str, dict[int, list[np.ndarray]]]] = {}


def load_recording(path: Path) -> dict[str, dict[int, list[np.ndarray]]]:
    if path not in RECORDINGS:
        RECORDINGS[path] = pickle.loads(path.read_bytes()) if path.exists() else {}
    return RECORDINGS[path]


@dataclass(frozen=True)
class ReplayBackend(Backend):
    """Runs a network only on inputs that are not in the recording. cloudpickle sends this class to the workers."""

    recording_path: Path = Path()

    def load_network(self, spec, thread_count=1, fetch_weights=lambda: None):
        recorded_outputs = load_recording(self.recording_path).setdefault(spec.cache_key, {})
        network = Backend().load_network(spec, thread_count, fetch_weights)
        # Use CUDA's batch size and thread count. This is patched here because this method also runs in each worker.
        # The replacement is a `partial`, which marks it as already patched.
        if not isinstance(get_sizes := executors.get_batch_size_and_thread_count, partial):
            executors.get_batch_size_and_thread_count = partial(lambda _, cpu_count: get_sizes(True, cpu_count))

        def replay_sample(sample):
            checksum = zlib.crc32(sample[::5, ::5].tobytes())
            if checksum not in recorded_outputs:
                recorded_outputs[checksum] = [output[0] for output in network(sample[None])]
            return recorded_outputs[checksum]

        return lambda batch: [np.stack(outputs) for outputs in zip(*map(replay_sample, batch))]


def link_photos(photo_directory: Path, destination: Path, repeat_count: int) -> Path:
    shutil.rmtree(destination, ignore_errors=True)
    for index in range(repeat_count):
        shutil.copytree(photo_directory, destination / str(index), copy_function=os.symlink)
    return destination


def time_pairing(photo_directory: Path, run_directory: Path, backend: Backend, worker_count: int) -> float:
    """Return the seconds that a new run takes."""
    shutil.rmtree(run_directory, ignore_errors=True)
    start_time = time.perf_counter()
    with patch.object(executors.ExecutorConfig, "create_backend", lambda *_: backend):
        sketchpair.pair(photo_directory, out=run_directory, workers=worker_count)
    return time.perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=lambda name: Path(name).resolve())
    parser.add_argument("work", type=lambda name: Path(name).resolve())
    parser.add_argument("--times", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--profile", action="store_true")
    args = parser.parse_args()
    backend, run_directory = ReplayBackend(recording_path=args.work / "outputs.pickle"), args.work / "run"
    small_input = link_photos(args.photos, args.work / "photos-small", 1)
    large_input = link_photos(args.photos, args.work / "photos-large", args.times)
    time_pairing(small_input, run_directory, backend, 1)
    backend.recording_path.write_bytes(pickle.dumps(load_recording(backend.recording_path)))
    extra_photo_count = (args.times - 1) * len(sketchpair.Run.open(run_directory).photo_names)

    if args.profile:
        run_on_this_thread = patch.object(executors.stream, "map", lambda self, function, **_: map(function, self))
        with run_on_this_thread, cProfile.Profile(time.thread_time) as profile:
            time_pairing(large_input, run_directory, backend, 1)
        pstats.Stats(profile).sort_stats("tottime").print_stats(40).sort_stats("cumtime").print_stats("sketchpair/", 60)
        return
    cpu_ids = sorted(os.sched_getaffinity(0))
    cpu_counts = range(1, len(cpu_ids) + 1)
    best_seconds = defaultdict(lambda: math.inf)
    for _, cpu_count, photo_directory in product(range(args.rounds), cpu_counts, (small_input, large_input)):
        os.sched_setaffinity(0, cpu_ids[:cpu_count])
        seconds = time_pairing(photo_directory, run_directory, backend, cpu_count)
        best_seconds[cpu_count, photo_directory] = min(best_seconds[cpu_count, photo_directory], seconds)
    for cpu_count in cpu_counts:
        seconds = (best_seconds[cpu_count, large_input] - best_seconds[cpu_count, small_input]) / extra_photo_count
        print(
            f"| {cpu_count} cores and workers | {1000 * seconds:.1f} ms a photo | {1 / seconds:.0f} photos a second |"
        )


if __name__ == "__main__":
    main()
