"""Tasks and their readers, the exploration split, and circuit files."""
