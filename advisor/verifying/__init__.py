"""`verify`: starts the installed engine, loads it, watches it and stops it."""
