"""The accelerator: it reruns only the tokens and layers that a program can change."""
