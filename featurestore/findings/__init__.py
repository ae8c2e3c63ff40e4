"""The one search behind `explain`, `compare` and `drift`: candidates, evidence, search and naming."""
