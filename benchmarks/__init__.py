"""Measurements of hypotest itself."""
