"""Circuit files: the formats of other tools, read as graphs and written back."""
