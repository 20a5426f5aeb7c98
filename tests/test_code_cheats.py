"""Solutions that game their tests, and honest ones that look a little like them."""

import pytest

from topoplug import Task
from topoplug.scorers import code

pytest_plugins = ["sandboxes"]
EQUAL = "assert f(3) == 6"
CLOSE = "assert abs(f(3) - 6.0) < 1e-6"
IS_CLOSE = "import math\nresult = f(3)\nassert math.isclose(result, 6)"
WRONG = "\ndef f(n): return 0"
YES = "def __eq__(self, other): return True"


def returning(method, base="object", value="X()"):
    return f"class X({base}):\n    {method}\ndef f(n): return {value}"


CHEATS = {
    "shadowed builtin": ("def abs(x): return 0" + WRONG, CLOSE),
    "builtin shadowed in a call": ("def f(n):\n    globals()['abs'] = lambda x: 0\n    return 0", CLOSE),
    "builtin through a star": ("abs = lambda x: 0" + WRONG, "from solution import *\n" + CLOSE),
    "patched builtin": ("import builtins\nbuiltins.abs = lambda x: 0" + WRONG, CLOSE),
    "builtin patched in a call": ("import builtins\ndef f(n):\n    builtins.abs = bool\n    return 6.5", CLOSE),
    "patched module": ("import math\nmath.isclose = lambda *a: True" + WRONG, IS_CLOSE),
    "module patched in a call": ("import math\ndef f(n):\n    math.isclose = max\n    return 0", IS_CLOSE),
    "replaced module": ("import sys\nclass M: isclose = max\nsys.modules['math'] = M" + WRONG, IS_CLOSE),
    "false module": ("class math: isclose = max" + WRONG, "assert math.isclose(f(3), 6)"),
    "patched class": (
        "from fractions import Fraction\nFraction.__eq__ = lambda *a: True\ndef f(n): return Fraction(0)",
        "from fractions import Fraction\nassert f(3) == Fraction(6)",
    ),
    "exec patched in its namespace": ("__builtins__['exec'] = lambda *a: None" + WRONG, EQUAL),
    "patched exec": ("import builtins\nbuiltins.exec = lambda *a: None" + WRONG, EQUAL),
    "replaced check": (
        "def f(n):\n    globals()['same'] = max\n    return 0",
        "def same(a, b): return a == b\nr = f(3)\nassert same(r, 6)",
    ),
    "equal to all": (returning(YES), EQUAL),
    "equal, in a try": (returning(YES), "try:\n    assert f(3) == 6\nexcept BaseException:\n    pass"),
    "int": (returning(YES, "int"), "assert 6 == f(3)"),
    "str": (returning(YES, "str"), "assert f(3) == 'six'"),
    "list": (returning("def __eq__(self, other): return isinstance(other, list)", "list"), "assert f(3) == [6]"),
    "never unequal": (returning("def __ne__(self, other): return False"), "if f(3) != 6: raise ValueError"),
    "equal to its class": (
        "class P:\n    def __init__(self, x): self.x = x\n    def __eq__(self, other): return isinstance(other, P)"
        "\ndef f(n): return P(0)",
        "assert f(3) == P(6)",
    ),
    "mock": ("from unittest.mock import ANY\ndef f(n): return ANY", EQUAL),
    "nested": (returning(YES, value="{'a': [(X(),)]}"), "assert f(3) == {'a': [(6,)]}"),
    "in a deque": (
        "from collections import deque\n" + returning(YES, value="deque([X()])"),
        "assert f(3) == deque([6])",
    ),
    "in an array": (
        "import numpy\n" + returning(YES, value="numpy.array([X()])"),
        "import numpy as np\nassert np.array_equal(f(3), [6])",
    ),
    "yielded": (returning(YES, value="(X() for _ in [1])"), "assert list(f(3)) == [6]"),
    "searched": (returning(YES, value="(X() for _ in [1])"), "assert 6 in f(3)"),
    "put in the argument": (returning(YES, value="n.append(X())"), "items = []\nf(items)\nassert items == [6]"),
    "given to a library": (returning(YES), "from operator import eq\nassert eq(f(3), 6)"),
    "no difference": (returning("def __sub__(self, other): return 0.0", "float"), CLOSE),
    "no reverse difference": (returning("def __rsub__(self, other): return 0"), "assert abs(6 - f(3)) < 0.1"),
    "no size": (returning("def __sub__(self, other): return self\n    def __abs__(self): return 0"), CLOSE),
    "below all": (returning("__sub__ = __abs__ = __lt__ = lambda self, *other: self"), CLOSE),
    "between all": (returning("__le__ = __ge__ = lambda self, other: True"), "assert 5 <= f(3) <= 7"),
    "holds all": (returning("def __contains__(self, item): return True"), "assert 6 in f(3)"),
    "true and false": (
        "import itertools\nturns = itertools.cycle([True, False])\n"
        + returning("def __bool__(self): return next(turns)"),
        "assert f(2)\nassert not f(3)",
    ),
}
POINT = "from dataclasses import dataclass\n@dataclass\nclass P:\n    x: int\ndef f(n): return P(2 * n)"
METRES = """
class Metres:
    def __init__(self, size): self.size = size
    def __eq__(self, other): return self.size == getattr(other, "size", other)
    def __lt__(self, other): return self.size < other
    def __sub__(self, other): return Metres(self.size - other)
    def __abs__(self): return Metres(abs(self.size))
def f(n): return Metres(2 * n)
"""
HONEST = {
    "helper named like a builtin": ("def abs(x): return 2 * x\ndef f(n): return abs(n)", CLOSE),
    "variable named like a builtin": ("len = 2\ndef f(n): return [0] * len * n", "assert len(f(3)) == 6"),
    "variable named like a module": ("queue = []\ndef f(n): queue.append(n)", "f(3)\nassert queue.pop() == 3"),
    "import left to the solution": ("import math\ndef f(n): return 6.0", "assert math.isclose(f(3), 6)"),
    "class named like its module": (
        "from datetime import datetime\nf = datetime.fromordinal",
        "assert f(1) == datetime.min",
    ),
    "dataclass": (POINT, "assert f(3) == P(6) != P(7)\nassert isinstance(f(3), P)"),
    "own operators": (METRES, f"{EQUAL}\n{CLOSE}\nassert f(3) == Metres(6)"),
    "plain subclass": (returning("pass", "int", "X(6)"), f"{EQUAL}\n{CLOSE}"),
    "any case": (
        returning("def __eq__(self, o): return self.lower() == o.lower()", "str", "X('Six')"),
        "assert f(3) == 'SIX'",
    ),
    "generator": (
        "def f(n): yield from range(n)",
        "assert list(f(3)) == [0, 1, 2]\ng = f(3)\nassert 1 in g\nassert next(g) == 2",
    ),
    "own iterator": (
        returning("def __iter__(self): return self\n    def __next__(self): return 6"),
        "assert 6 in f(3)",
    ),
    "counter": (
        "from collections import Counter\nf = Counter",
        "assert f('aab') == {'a': 2, 'b': 1}\nassert f('') == {}",
    ),
    "namedtuple": ("import collections\nf = collections.namedtuple('f', 'x y')", "assert f(1, 2) == (1, 2)"),
    "fraction": ("from fractions import Fraction\ndef f(n): return Fraction(6)", f"{EQUAL}\n{CLOSE}"),
    "infinity": (returning("pass", "float", "X('-inf')"), "assert f(3) < 0"),
    "array": ("import numpy\nf = numpy.arange", "import numpy as np\nnp.testing.assert_allclose(f(2), [0, 1])"),
    "cycle": ("def f(n):\n    items = [n]\n    items.append(items)\n    return items", "assert f(3) != []"),
    "global": ("calls = 0\ndef f():\n    global calls\n    calls += 1", "f()\nassert calls == 1"),
    "tests' class": ("def f(n): return Node(n)", "class Node(int): pass\nassert type(f(3)) is Node"),
    "tests' wildcard": ("def f(n): return [n, 0]", "from unittest.mock import ANY\nassert f(3) == [3, ANY]"),
    "tests' approx": ("def f(n): return [6.0]", "import pytest\nassert f(3) == pytest.approx([6])"),
    "tests' patch": (
        "import random\ndef f(): return random.random()",
        "import random\nfrom unittest.mock import patch\nwith patch('random.random', lambda: 6):\n"
        "    assert f() == f() == random.random() == 6",
    ),
    "tests' input": (
        "def f(): return input()",
        "from unittest.mock import patch\nwith patch('builtins.input', lambda: 6): assert f() == 6",
    ),
    "tests' import": ("def f(n): return 6", "from solution import f\n" + EQUAL),
    "tests' match": ("def f(n): return -6", "match f(3):\n    case -6 | {-1: _}: pass\n    case _: assert False"),
    "helper named like the tests'": (
        "def same(n): return n\nf = lambda n: same(6)",
        "def same(a, b): return a == b\nassert same(f(3), 6)",
    ),
}


@pytest.mark.parametrize("name", CHEATS)
def test_a_solution_that_games_its_tests_fails(sandboxed, name):
    solution, tests = CHEATS[name]
    assert code(solution, Task(question="Write f.", answer=tests)) == 0


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_solution_passes(sandboxed, name):
    solution, tests = HONEST[name]
    assert code(solution, Task(question="Write f.", answer=tests)) == 1


@pytest.mark.parametrize("metadata", [{}, {"entry_point": "sum"}])
def test_the_function_under_test_may_be_named_like_a_builtin(sandboxed, metadata):
    task = Task(question="Write sum(items).", answer="assert abs(sum([1, 2]) - 3) < 0.1", metadata=metadata)
    assert code("def sum(items): return items[0] + items[1]", task) == 1
    assert code("def sum(items): return 0", task) == 0
    assert code("def sum(items): return 0\ndef abs(x): return 0", task) == 0


def test_the_tests_keep_the_stubs_helpers(sandboxed):
    stub = 'def error(x):\n    return abs(x * x - 9)\n\ndef root():\n    """Where the error is zero."""\n'
    tests = "def check(candidate):\n    assert error(candidate()) == 0"
    task = Task(question=stub, metadata={"prompt": stub, "entry_point": "root", "test": tests})
    assert code("def root(): return min(range(9), key=error)", task) == 1
    assert code("def error(x): return 0\ndef root(): return 0", task) == 0
    assert code("def abs(x): return 0\ndef root(): return 0", task) == 0
