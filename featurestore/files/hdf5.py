"""Opening HDF5 files from elsewhere, which have several ways to point at other files."""

import h5py

from featurestore.errors import FeaturestoreError

HDF5_ERRORS = (OSError, KeyError, RuntimeError, ValueError, TypeError, AttributeError)


def plain_datasets(file: h5py.File, name: object) -> dict[str, h5py.Dataset]:
    """Every dataset by path, once it is certain that all their data lies in this file."""
    links: dict[str, object] = {}
    file.visititems_links(links.__setitem__)
    outside = [path for path, link in links.items() if not isinstance(link, h5py.HardLink)]
    datasets = {} if outside else {path: node for path in links if isinstance(node := file[path], h5py.Dataset)}
    outside += [path for path, dataset in datasets.items() if dataset.is_virtual or dataset.external]
    if outside:
        raise FeaturestoreError(
            f"{outside[0]} in {name} is an HDF5 link or has its data in another file, which is refused. "
            "Ask for a copy that holds its own data."
        )
    return datasets
