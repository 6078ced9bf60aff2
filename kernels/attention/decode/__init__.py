"""Attention for a few new tokens in each sequence, which is bound by reading the cache."""
