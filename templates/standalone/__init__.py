"""What the emitted folder of every kernel family holds: the build, the launch helper and the self-test's plumbing."""
