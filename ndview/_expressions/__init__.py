"""Elementwise expressions: how they are typed, traced from Python, and compiled to bytecode.

An eager op builds one node (nodes.py). A fused function builds many, by running on stand-ins
(tracer.py, trace.py, body.py). Either way planning.py makes the plan, with bytecode.py. The rest
serves both `fuse` and `compile`, and guards.py has their rule for when a trace holds.
"""
