"""Elementwise expressions: how they are typed, traced from Python, and compiled to bytecode.

An eager op builds one node (nodes.py). A fused function builds many, by running on stand-ins
(tracer.py, trace.py, body.py). Either way planning.py makes the plan, with bytecode.py. The rest
(settings.py, cache.py, pickling.py) serves both `fuse` and `compile`.
"""
