"""The files that stand beside the emitted top-k kernel."""
