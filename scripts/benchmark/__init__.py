"""Times each feature through each interface. docs/benchmarks.md has the method and the figures."""
