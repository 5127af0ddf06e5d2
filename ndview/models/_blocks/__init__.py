"""The arithmetic that families are built from. An activation is always (tokens, width)."""
