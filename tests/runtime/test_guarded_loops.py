"""Ctrl-C in a loop must not skip the `with` or `try` around it.

Python raises KeyboardInterrupt at a loop's backward jump. When the body ends in a condition, as a
comprehension with an `if` does, Python 3.13 and 3.14 leave that jump out of the exception table, so
no handler runs and a lock stays held. The cure is to move the condition, or the loop, out of the
block. `make test-free-threaded` runs this on 3.14.
"""

import ast
import dis
import pathlib
import sys
import types

import pytest

import ndview as nd


def code_objects(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from code_objects(constant)


def unguarded_loops(path):
    """The lines of the backward jumps that are in a `with` or `try`, but lack its handler."""
    tree = ast.parse(path.read_text("utf-8"))
    blocks = [node for node in ast.walk(tree) if isinstance(node, ast.With | ast.Try)]
    for code in code_objects(compile(tree, path, "exec")):
        bytecode = dis.Bytecode(code)
        guarded = {at for x in bytecode.exception_entries for at in range(x.start, x.end)}
        bodies = [block.body for block in blocks if block.lineno >= code.co_firstlineno]
        lines = {at for body in bodies for at in range(body[0].lineno, body[-1].end_lineno + 1)}
        for jump in (x for x in bytecode if x.opname == "JUMP_BACKWARD"):
            leaves_its_guard = jump.argval in guarded and jump.offset not in guarded
            if leaves_its_guard and jump.positions.lineno in lines:
                yield jump.positions.lineno


@pytest.mark.skipif(sys.version_info < (3, 13), reason="older Pythons raise after the jump")
def test_every_loop_in_a_block_has_its_handler():
    paths = pathlib.Path(nd.__file__).parent.rglob("*.py")
    assert [f"{path}:{line}" for path in paths for line in unguarded_loops(path)] == []
