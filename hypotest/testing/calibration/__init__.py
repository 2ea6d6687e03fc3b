"""Hypotheses and samples whose truth is known, for measuring error rates. The tests and benchmarks share them."""
