"""The extraction pipeline on a Ray cluster: one encoder for each GPU or node, each writing its own segments."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from featurestore.encoders.identity import Encoder
from featurestore.errors import FeaturestoreError
from featurestore.images.files import SourceFile
from featurestore.notices import notice
from featurestore.plumbing.objects import HDF5_SUFFIXES
from featurestore.store.records import unique_name
from featurestore.store.store import Store
from featurestore_jobs.pipeline import extraction
from featurestore_jobs.pipeline.extraction import Extracted, Job
from featurestore_jobs.ray_cluster import connected

_TASK_FILES = {"cpu": 128, "gpu": 32_768}
_CORES_A_WORKER = 8
_RESTARTS = 3
_QUIET_SECONDS = 30


class _Worker:
    def __init__(self, address: str, encoder: Encoder | str | None, device: str | None, cores: int) -> None:
        os.environ["OMP_NUM_THREADS"] = str(cores)
        self._settings, self._cores = (address, encoder, device), cores
        self._store: Store | None = None

    def ready(self) -> None:
        pass

    def extract(self, files: Sequence[SourceFile], job: Job, witness: str) -> Extracted | FeaturestoreError:
        address, encoder, device = self._settings
        try:
            self._store = store = self._store or Store(address, encoder=encoder, device=device)
            if not store.objects.list(witness):
                raise FeaturestoreError(f"A Ray worker can't see {address}. Use a bucket or a shared folder.")
            if not files[0].location.startswith("s3://") and not any(Path(f.location).parent.exists() for f in files):
                raise FeaturestoreError(f"A Ray worker can't see {files[0].location}. Use a bucket or a shared folder.")
            return extraction.extract(store, files, job, cores=self._cores)
        except FeaturestoreError as error:
            return error


@contextmanager
def _witnessed(store: Store) -> Iterator[str]:
    """A folder that exists just now, by which a worker knows that it has this store and not a path of its own."""
    folder = f".ray/{unique_name()}/here/"
    store.objects.write(f"{folder}witness", b"")
    try:
        yield folder
    finally:
        store.objects.delete(f"{folder}witness")


def _run(
    ray: Any,
    workers: list[Any],
    tasks: list[Sequence[SourceFile]],
    start: Callable[..., Any],
    on_progress: Callable[[int], object],
) -> Extracted:
    """Hand tasks to workers as they report for duty, so that one that is lost or never placed holds nothing up."""
    total, cause = Extracted(), ""
    running: dict[Any, tuple[Any, Sequence[SourceFile]]] = {worker.ready.remote(): (worker, ()) for worker in workers}
    idle: list[Any] = []
    while tasks or any(task for _, task in running.values()):
        while tasks and idle:
            worker, task = idle.pop(), tasks.pop()
            running[start(worker, task)] = (worker, task)
        if not running:
            raise FeaturestoreError(f"Every Ray worker was lost ({cause}). Run the command again to go on.")
        ready, _ = ray.wait(list(running), timeout=_QUIET_SECONDS)
        if not ready:
            if not any(task for _, task in running.values()):
                notice("Waiting for Ray to start a worker. `ray status` shows what holds the cluster's cores and GPUs.")
            continue
        [done] = ready
        worker, task = running.pop(done)
        try:
            result = ray.get(done)
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1][:200]
            tasks += [task] if task else []
            continue
        if isinstance(result, FeaturestoreError):
            raise result
        idle.append(worker)
        if result:
            total.rows += result.rows
            total.failed += result.failed
            total.encoded |= result.encoded
            on_progress(len(result.rows) + len(result.failed))
    return total


def _shares(nodes: list[dict[str, float]], *, gpus: bool) -> list[tuple[int, int]]:
    """The cores and GPUs of each worker."""
    shares = []
    for node in nodes:
        cores = int(node.get("CPU", 0))
        count = int(node.get("GPU", 0)) if gpus else -(-cores // _CORES_A_WORKER)
        shares += [(cores // max(1, count), int(gpus))] * count
    return shares


def _free_shares(ray: Any, nodes: list[dict[str, float]], *, gpus: bool) -> list[tuple[int, int]]:
    """Workers that fit what is free now. Where nothing is, the smallest ones, which start as soon as they can."""
    free = _shares(list(ray._private.state.available_resources_per_node().values()), gpus=gpus)
    return free or [(min(1, cores), gpu) for cores, gpu in _shares(nodes, gpus=gpus)]


def extract_on_ray(
    store: Store, files: Sequence[SourceFile], job: Job, *, address: str, on_progress: Callable[[int], object]
) -> Extracted:
    """A worker that dies is started again, and its task then finds in the cache what it had finished."""
    if store.address.lower().endswith(HDF5_SUFFIXES):
        raise FeaturestoreError("An .h5 store has one writer, so Ray can't fill it. Embed into a folder, then sync.")
    place = store.address if store.objects.remote else str(Path(store.address).expanduser().resolve())
    with connected(address) as ray, _witnessed(store) as witness:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus = store.device != "cpu" and any(node.get("GPU") for node in nodes)
        if not (shares := _free_shares(ray, nodes, gpus=gpus)):
            raise FeaturestoreError(f"The Ray cluster at {address} has no CPU to work with. Add a node.")
        size = 1 if files[0].shard else min(_TASK_FILES["gpu" if gpus else "cpu"], -(-len(files) // len(shares)))
        tasks = [files[start : start + size] for start in range(0, len(files), size)][::-1]
        encoder = None if store.loaded_encoder else store.encoder
        remote = ray.remote(max_restarts=_RESTARTS, max_task_retries=_RESTARTS)(_Worker)
        idle = [
            remote.options(num_cpus=cores, num_gpus=gpu).remote(place, encoder, store.device, max(1, cores))
            for cores, gpu in shares[: len(tasks)]
        ]
        try:
            return _run(ray, idle, tasks, lambda worker, task: worker.extract.remote(task, job, witness), on_progress)
        finally:
            for worker in idle:
                ray.kill(worker)
