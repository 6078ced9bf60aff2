"""The files that stand beside the emitted LeapQuant kernels."""
