"""Every limit on what users bring, in one place. docs/limits.md repeats them, and a test compares the two."""

from featurestore.errors import FeaturestoreError

IMAGE_PIXELS = 250_000_000
IMAGE_BYTES = 1 << 30
FOLDER_DEPTH = 64
SHARDS = 1_000_000
TABLE_BYTES = 4 << 30
TABLE_ROWS = 50_000_000
TABLE_COLUMNS = 4096
CELL_CHARACTERS = 131_072
WORKBOOK_BYTES = 1 << 30
ARRAY_BYTES = 64 << 30
TEXT_FILE_BYTES = 64 << 20
TEXT_CHARACTERS = 10_000
TEXTS = 1_000_000
NESTING = 16
CONCEPTS_A_CLASS = 1000
CLUSTERS = 4096
GROUPS = 2000
SEARCH_EXAMPLES = 20_000
VECTOR_WIDTH = 16_384
STORE_OBJECT_BYTES = 256 << 20
LOCAL_CACHE_BYTES = 10 << 30
REQUEST_BYTES = 64 << 20
REQUEST_JSON_BYTES = 24 << 20
REQUEST_PIXELS = 52_000_000
REQUEST_TEXTS = 2048
REQUEST_IMAGES = 64
REQUEST_HITS = 1000
LASSO_POINTS = 256
QUEUED_INPUTS = 16_384


def check(amount: int, limit: int, subject: object, unit: str) -> None:
    if amount > limit:
        raise FeaturestoreError(f"{subject} has {amount:,} {unit}, over the limit of {limit:,}.")
