"""Ways to look for a hypothesis: instruments, discovery and SAEs. They use the lab's public methods alone."""
