"""Our memory policies."""
