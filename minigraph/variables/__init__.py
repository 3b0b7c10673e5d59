"""Variables: the one class, how they start, and how scopes name and share them."""
