"""Sparse attention's candidate merge: the ids of a row's K best scores, in input order, in one launch."""
