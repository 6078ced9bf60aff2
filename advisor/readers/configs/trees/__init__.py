"""YAML, and so JSON, as a tree that knows its places in the file, and edits of it that leave all else as it is."""
