"""The elastic pool's header, less its policy, which is translated from Python."""
