"""What the other layers speak of: sites, graphs, edits, plugins' hooks and the record. Importing it loads no torch."""
