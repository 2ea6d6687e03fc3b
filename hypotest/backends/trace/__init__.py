"""The reference: the real model under nnsight, on dense batches with several runs stacked."""
