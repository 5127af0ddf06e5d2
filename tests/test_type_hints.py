"""What mypy says of a result is checked against what the same expression gives."""

import itertools
import re
import subprocess
import sys

import numpy as np
import pytest

import ndview as nd

from .support import ROOT

pytest.importorskip("mypy")

ARRAY = np.ones((1, 1), np.float32)
LOCAL, SHARED, FROZEN = nd.ones((1, 1)), nd.ones((1, 1)).share(), nd.ones((1, 1)).freeze()

#: Each name's declared type, and the values that it might have.
VARIABLES = {
    "local": ("nd.LocalView", [LOCAL]),
    "shared": ("nd.SharedView", [SHARED, FROZEN]),
    "view": ("nd.View", [LOCAL, FROZEN]),
    "array": ("npt.NDArray[np.float32]", [ARRAY]),
    "number": ("float", [1.0]),
    "like": ("npt.ArrayLike", [LOCAL, ARRAY]),
    "untyped": ("Any", [LOCAL, FROZEN, ARRAY]),
}
FORMS = [
    "nd.exp({})",
    "nd.sum({}, 0, keepdims=True, out={})",
    "nd.add({}, {})",
    "local * {}",
    "shared * {}",
    "view * {}",
    "shared @ {}",
    "shared < {}",
    "shared.max(0, keepdims=True, out={})",
    "nd.attention({}, shared, shared, kv_len=1)",
    "nd.attention(shared, shared, shared, mask={})",
    "nd.rms_norm({})",
    "nd.matmul({}, {}, trans_b=True)",
    "nd.linear({}, {}, {})",
    "nd.gemm({}, shared, c={})",
    "nd.clip({}, None, {})",
    "nd.multiply({}, array, out={})",
]
EXACT = {
    "nd.softmax(local, axis=0)": "LocalView",
    "nd.gelu(shared, 'tanh')": "SharedView",
    "nd.max(view, keepdims=True)": "View",
    "nd.silu(array)": "ndarray",
    "nd.exp(local, out=array)": "ndarray",
    "nd.add(array, array, out=shared)": "SharedView",
    "nd.matmul(array, array, trans_b=True)": "ndarray",
    "nd.matmul(array, local)": "LocalView",
    "nd.linear(local, shared, bias=array)": "LocalView",
    "nd.linear(array, shared)": "View | ndarray",
    "nd.multiply(2, shared)": "SharedView",
    "nd.Rope(2, pairing='half')(nd.ones((1, 2)), [0])": "LocalView",
    "local.sum(0)": "LocalView",
    "shared.softmax()": "SharedView",
    "-shared * 2": "SharedView",
    "shared @ local": "LocalView",
    "shared + array": "View",
    "1 - local": "LocalView",
    "nd.exp(untyped)": "Any",
}
EXPRESSIONS = [
    *EXACT,
    *(
        form.format(*names)
        for form in FORMS
        for names in itertools.product(VARIABLES, repeat=form.count("{}"))
    ),
]
MISTAKE = "nd.softmax(local, axes=0)"


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    """For each expression the names of the classes that mypy allows, or "error"."""
    head = [
        "from typing import Any",
        "import numpy as np, numpy.typing as npt, ndview as nd",
        *(f"{name}: {annotation}" for name, (annotation, _) in VARIABLES.items()),
    ]
    expressions = [*EXPRESSIONS, MISTAKE]
    sample = tmp_path_factory.mktemp("hints") / "sample.py"
    sample.write_text("\n".join([*head, *(f"reveal_type({each})" for each in expressions)]))
    done = subprocess.run(
        [sys.executable, "-m", "mypy", sample], cwd=ROOT, capture_output=True, text=True
    )
    found = {}
    for line, hint in re.findall(r'sample.py:(\d+): (?:error|note: Revealed.*"(.*)")', done.stdout):
        while "[" in hint:
            hint = re.sub(r"\[[^][]*\]", "", hint)
        found.setdefault(
            expressions[int(line) - len(head) - 1], re.sub(r"\w+\.", "", hint) or "error"
        )
    assert found.keys() == set(expressions), done.stdout + done.stderr
    return found


def test_the_kind_is_told_where_it_can_be_known(verdicts):
    assert {expression: verdicts[expression] for expression in EXACT} == EXACT


def test_a_misspelt_option_is_still_caught(verdicts):
    assert verdicts[MISTAKE] == "error"


#: Calls that have a number where the op needs a tensor with an axis, or memory to write to.
MISPLACED_NUMBER = re.compile(
    r"out=number|@ number|(sum|rms_norm|attention|gemm)\(number|(matmul|linear)\((\w+, )?number"
)


def is_refused(expression, variables):
    out = re.search(r"out=(\w+)", expression)
    return bool(MISPLACED_NUMBER.search(expression) or (out and variables[out[1]] is FROZEN))


def test_no_hint_is_wrong(verdicts):
    """Every call runs, and only those that are known to be wrong may raise."""
    wrong = set()
    for expression in EXPRESSIONS:
        names = [name for name in VARIABLES if re.search(rf"\b{name}\b", expression)]
        for values in itertools.product(*(VARIABLES[name][1] for name in names)):
            variables = {"nd": nd, **dict(zip(names, values, strict=True))}
            if is_refused(expression, variables):
                with pytest.raises(nd.Error):
                    eval(expression, variables)
                continue
            result = eval(expression, variables)
            classes = {"Any", *(cls.__name__ for cls in type(result).__mro__)}
            if classes.isdisjoint(verdicts[expression].split(" | ")):
                wrong.add(f"{expression} gave {type(result).__name__}, not {verdicts[expression]}")
    assert not wrong
