"""Our adaptations."""
