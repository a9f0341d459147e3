"""One module or folder for each outside system. Each is imported at start, so it holds only its declarations."""
