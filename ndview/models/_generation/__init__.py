"""Text generation. docs/models.md has a map of these modules."""
