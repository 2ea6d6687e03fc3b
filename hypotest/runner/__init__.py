"""The runner: collects hypotheses, and takes each from plan to result."""
