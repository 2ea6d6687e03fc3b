"""Views of a record. None needs a model, or imports torch."""
