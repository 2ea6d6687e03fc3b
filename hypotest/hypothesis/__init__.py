"""What a researcher declares: sites, a graph of them, and claims about it."""
