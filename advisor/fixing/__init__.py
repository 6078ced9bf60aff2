"""`--fix` and `--log`: from a file's findings to its edited text."""
