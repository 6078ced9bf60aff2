"""From a user's file to the answer for each of its servers."""
