"""What any program needs: atomic writes, checksums, HDF5, buckets, HTTP and a cache on this machine."""
