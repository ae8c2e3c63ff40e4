"""How fast featurestore is, as ratios to its peers within one run. Keep the machine otherwise idle."""

from abuse import abuse
from analysis import eurosat, imagenet, million, startup, ten_million
from evaluation import evaluate, large_audit, measures
from explorer import explorer
from extraction import (
    clip_retrieval,
    decoding_rate,
    eurosat_tolerance,
    gpu,
    large_photos,
    main_process,
    new_texts,
    photos,
    photos_tolerance,
    ten_more,
    texts,
)
from service import service
from upkeep import appends, exports, sync
from verbs import verbs_large, verbs_small
from workspace import run_parts

if __name__ == "__main__":
    encoding = (
        photos,
        photos_tolerance,
        eurosat_tolerance,
        clip_retrieval,
        ten_more,
        large_photos,
        new_texts,
        texts,
        decoding_rate,
        main_process,
        gpu,
    )
    analysing = (startup, eurosat, imagenet, million, ten_million, evaluate, large_audit, verbs_small, verbs_large)
    run_parts(__doc__, *encoding, measures, *analysing, sync, appends, exports, service, explorer, abuse)
