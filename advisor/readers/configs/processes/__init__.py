"""From the words of a command to the server that they start, whichever format they were written in."""
