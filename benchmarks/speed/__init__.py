"""Speed and memory beside the peers. Each side runs in its own process, on the same job."""
