"""Attention for many new tokens in each sequence, which is bound by arithmetic."""
