"""The verbs, one for each command. The package itself exports them."""
