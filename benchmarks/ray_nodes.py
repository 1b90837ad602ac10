"""Pair on a Ray cluster of two nodes on loopback, kill the worker node midway, and compare with a run in one process.

Usage: python benchmarks/ray_nodes.py PHOTOS GALLERY WORK [--worker-cpus 1]

It uses `match="edges"` with Canny, so that every worker fits in a small machine's memory.
"""

import argparse
import os
import shutil
import time
from pathlib import Path
from unittest.mock import patch

import sketchpair
from sketchpair.pairing.executors import BlockResult
from sketchpair.pairing.ray_cluster import prepare_local_home

COLUMNS = ["photo", "rank", "sketch_id", "score"]


def read_rows(run: sketchpair.Run) -> list[dict]:
    return run.table(COLUMNS).sort_by([("photo", "ascending"), ("rank", "ascending")]).to_pylist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("photos", "gallery", "work"):
        parser.add_argument(name, type=lambda value: Path(value).resolve())
    parser.add_argument("--worker-cpus", type=int, default=1)
    args = parser.parse_args()
    options = {"sketches": args.gallery, "match": "edges", "edges": "canny"}
    expected_run = sketchpair.pair(args.photos, out=args.work / "single", **options)
    shutil.rmtree(args.work / "cluster", ignore_errors=True)

    # As with `ray="local"`, these keep Ray on loopback and away from cloud metadata addresses.
    os.environ.update(prepare_local_home(), RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    worker_node = cluster.add_node(num_cpus=args.worker_cpus)
    photo_count, finished_count, kill_time = expected_run.summary.photo_count, 0, None

    def count_block(result: BlockResult) -> None:
        nonlocal finished_count, kill_time
        finished_count += sum(len(batch.names) for batch in result.batches)
        if kill_time is None and finished_count >= photo_count / 2:
            cluster.remove_node(worker_node, allow_graceful=False)
            kill_time = time.monotonic()
            print(f"Killed the worker node after {finished_count} of {photo_count} photos.", flush=True)

    try:
        with patch.object(BlockResult, "emit_messages", count_block):
            run = sketchpair.pair(args.photos, out=args.work / "cluster", ray=cluster.address, **options)
    finally:
        cluster.shutdown()
    assert kill_time is not None
    print(f"Finished {time.monotonic() - kill_time:.0f} s later, with {len(run.skipped)} photos skipped.")
    print("The rows equal those of one process:", read_rows(run) == read_rows(expected_run))


if __name__ == "__main__":
    main()
