"""Our loss terms."""
