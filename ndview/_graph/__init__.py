"""Expressions of tensors: how they are typed, traced from Python, and compiled."""
