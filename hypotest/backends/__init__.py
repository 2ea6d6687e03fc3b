"""Programs, and the two ways to run one: `trace` and `packed`."""
