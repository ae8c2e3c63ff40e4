"""The explorer: a local web app on the same analyses as the commands."""
