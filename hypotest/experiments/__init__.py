"""A hypothesis, and what a plugin provides to test one: experiments, checks and controls."""
