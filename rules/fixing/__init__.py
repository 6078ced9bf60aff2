"""Chooses the changes that make a launch pass. Where they go in a file is for its editor to say."""
