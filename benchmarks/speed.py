"""How fast featurestore is, as ratios to its peers within one run. Keep the machine otherwise idle."""

from analysis import eurosat, imagenet, million, startup
from extraction import decoding, gpu, large_photos, photos, texts
from service import service
from workspace import run_parts

if __name__ == "__main__":
    run_parts(__doc__, photos, large_photos, texts, decoding, gpu, startup, eurosat, imagenet, million, service)
