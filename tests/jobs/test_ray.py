"""A real Ray cluster of two nodes on loopback."""

from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest

import featurestore as fs
from fakes import ColourEncoder, MortalEncoder, picture, write, write_photos
from featurestore.errors import FeaturestoreError
from featurestore_jobs.ray_cluster import connected, private_nodes
from servers import wait_until


@pytest.fixture(scope="module")
def cluster():
    with private_nodes() as options:
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        for _ in range(2):
            cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", object_store_memory=10**8, **options)
        yield cluster.address
        cluster.shutdown()


def test_the_dataset_equals_a_single_processs(cluster, tiny_model, photos):
    options = {"name": "photos", "model": tiny_model, "precision": "exact"}
    alone, spread = fs.embed("alone", photos, **options), fs.embed("spread", photos, **options, ray=cluster)
    assert spread == alone
    np.testing.assert_allclose(fs.read("spread", "photos").vectors, fs.read("alone", "photos").vectors, atol=1e-5)
    assert fs.info("spread").cache["images"].segments == 2
    assert fs.embed("spread", photos, **options, ray=cluster).encoded == 0


def test_a_killed_worker_costs_only_its_unfinished_work(cluster, tmp_path):
    photos, log = write_photos(tmp_path / "photos", count=60), Path("batches").absolute()
    fs.embed(fs.Store("spread", encoder=MortalEncoder(log, batches=12)), photos, name="photos", ray=cluster)
    fs.embed(fs.Store("alone", encoder=ColourEncoder()), photos, name="photos")
    np.testing.assert_array_equal(fs.read("spread", "photos").vectors, fs.read("alone", "photos").vectors)
    assert log.with_suffix(".died").exists()
    assert 180 <= log.stat().st_size <= 180 + 3 * MortalEncoder.batch_size
    assert fs.verify("spread").ok


def test_work_goes_to_the_cores_that_are_free(store):
    write("more/new.png", picture("red", 900))
    with private_nodes() as options:
        import ray

        ray.init("local", num_cpus=2, _node_ip_address="127.0.0.1", object_store_memory=10**8, **options)
        try:
            busy = ray.remote(num_cpus=1)(type("Busy", (), {"ready": lambda self: True})).remote()
            ray.get(busy.ready.remote())
            wait_until(lambda: ray.available_resources()["CPU"] == 1)
            with ThreadPoolExecutor(1) as pool:
                embedding = pool.submit(fs.embed, store, "more", name="more", ray="auto")
                in_time = wait([embedding], 60).done
                ray.kill(busy)
            assert in_time
            assert embedding.result().encoded == 1
        finally:
            ray.shutdown()


def test_an_hdf5_store_is_refused(photos):
    with pytest.raises(FeaturestoreError, match="one writer"):
        fs.embed("store.h5", photos, name="photos", ray="local")


def test_a_local_node_starts_no_api_server_also_where_ray_was_imported_earlier(store):
    with connected("local") as ray:
        node = ray._private.worker._global_node
        assert "dashboard" not in node.all_processes
        assert node.node_ip_address == "127.0.0.1"
        write("more/new.png", picture("red", 900))
        assert fs.embed(store, "more", name="more", ray="local").encoded == 1
