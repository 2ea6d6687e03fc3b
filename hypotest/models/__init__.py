"""Models: what is particular to each family, and where weights and tokenizers come from."""
