"""The plan: which checks a hypothesis faces, and on which rows. It is frozen before anything is measured."""
