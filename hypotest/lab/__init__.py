"""The lab: what plugins and notebooks call to run the model under edits."""
