"""Edits that people make to a small project, each with what it must do to a version that was built before it.

The project's builder maps `f` over four files of 75 rows. A sample sees only the first file. So an edit that shows
only `late(e)`, in the last rows, can be noticed by nothing but the fingerprint and what was observed.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Edit:
    """`code` defines `f`, and `body` is added to the builder's class.

    `change` replaces a text in a file by another; with None for the old text it writes the file, and with None for
    the new one it deletes it. The pairs hold what applies before and after the edit.
    """

    code: str
    change: tuple = ()
    files: dict = field(default_factory=dict)
    body: str = ""
    variables: tuple = ({}, {})
    arguments: tuple = ({}, {})
    shell: tuple = ("", "")
    only_in: tuple = ("command", "script", "notebook")


def late(expression):
    return f'def f(e):\n    return {{"x": e["n"] + (({expression}) if e["n"] > 290 else 0)}}\n'


def in_builder(before, expression, old, new, **more):
    return Edit(f"{before}\n{late(expression)}", ("b.py", old, new), **more)


def in_file(before, expression, name, text, old, new, others=None):
    return Edit(f"{before}\n{late(expression)}", (name, old, new), {name: text, **(others or {})})


DOUBLE = "def g(x):\n    return x * 2\n"
SAFE_TRY = """def g(x):
    try:
        y = 1 / x
        y = int("a")
    except ValueError:
        return 5
    return y
"""
MOVED_TO_ELSE = (
    '        y = int("a")\n    except ValueError:\n        return 5\n',
    '    except ValueError:\n        return 5\n    else:\n        y = int("a")\n',
)
C_LIBRARY = "echo 'int g(void) {{ return {}; }}' | cc -shared -fPIC -x c - -o lib.so"
EXTENSION = """cc -shared -fPIC -I "$PYTHON_INCLUDE" -x c - -o native.so <<END
#include <Python.h>
static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "native"}};
PyObject *PyInit_native(void) {{
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "N", {});
    return module;
}}
END"""
SQLITE = """$PYTHON <<END
import sqlite3
sqlite3.connect("t.db").executescript("drop table if exists t; create table t as select {} as v")
END"""
ARRAY = "$PYTHON -c \"import numpy; numpy.save('w.npy', [{}])\""

CHANGES = {
    # The builder's own code.
    "a constant in the function": in_builder("", "11", "11", "12"),
    "an operator": in_builder("", "7 + e['n']", "7 + e", "7 - e"),
    "a function that it calls": in_builder(DOUBLE, "g(3)", "* 2", "* 3"),
    "a default argument": in_builder("def g(x, by=2):\n    return x * by", "g(3)", "by=2", "by=4"),
    "the order of two arguments' names": in_builder(
        "def g(a, b):\n    return b - a", "g(a=1, b=5)", "(a, b):\n    return b - a", "(b, a):\n    return a - b"
    ),
    "a statement moved from try to else": in_builder(
        SAFE_TRY + "def h():\n    try:\n        return g(1)\n    except ValueError:\n        return 6",
        "h()",
        *MOVED_TO_ELSE,
    ),
    "a global": in_builder("LIMIT = 5", "LIMIT", "LIMIT = 5", "LIMIT = 6"),
    "an item deep in a global": in_builder("T = {'a': [1, {'b': 21}]}", "T['a'][1]['b']", "21", "22"),
    "the order of a dict": in_builder("T = {'a': 0, 'b': 0}", "list(T).index('a')", "'a': 0, 'b': 0", "'b': 0, 'a': 0"),
    "a set": in_builder("STOP = {'a', 'b'}", "len(STOP)", "'b'}", "'b', 'c'}"),
    "a closure": in_builder("def make(n):\n    return lambda: n\ng = make(31)", "g()", "31", "32"),
    "a partial": in_builder("import functools\ng = functools.partial(pow, exp=2)", "g(3)", "exp=2", "exp=3"),
    "a decorator": in_builder("def more(g):\n    return lambda x: g(x) + 41\n@more\n" + DOUBLE, "g(1)", "41", "42"),
    "a cached function": in_builder("import functools\n@functools.cache\n" + DOUBLE, "g(3)", "* 2", "* 3"),
    "a class's attribute, read by getattr": in_builder(
        "class C:\n    version = 51", "getattr(C, 'version')", "51", "52"
    ),
    "a method of a base class": in_builder(
        "class A:\n    def g(self):\n        return 61\nclass C(A):\n    pass\nc = C()", "c.g()", "61", "62"
    ),
    "a dataclass's field": in_builder(
        "import dataclasses\n@dataclasses.dataclass\nclass C:\n    n: int\nc = C(71)", "c.n", "71", "72"
    ),
    "an enum's value": in_builder("import enum\nclass C(enum.Enum):\n    A = 81", "C.A.value", "81", "82"),
    "a regular expression": in_builder("import re\nR = re.compile('a')", "len(R.findall('aab'))", "('a')", "('b')"),
    "an array": in_builder("import numpy as np\nW = np.arange(5000) * 2", "int(W[2500])", "* 2", "* 3"),
    "a data frame": in_builder("import pandas\nF = pandas.DataFrame({'a': [1, 91]})", "int(F.a[1])", "91", "92"),
    "a table that is filled on first use": in_builder(
        "import functools\nT = {}\n@functools.cache\ndef fill():\n    T['a'] = 13", "fill() or T['a']", "13", "14"
    ),
    "a library's setting": in_builder(
        "import decimal\ndecimal.getcontext().rounding = decimal.ROUND_HALF_UP",
        "int(decimal.Decimal('0.5').quantize(1))",
        "HALF_UP",
        "HALF_DOWN",
    ),
    # Other modules.
    "a helper": in_file("from helper import g", "g(3)", "helper.py", DOUBLE, "2", "3"),
    "a submodule": in_file(
        "import utils.text", "utils.text.g(3)", "utils/text.py", DOUBLE, "2", "3", {"utils/__init__.py": ""}
    ),
    "a helper's helper": in_file(
        "import helper", "helper.g(3)", "deep.py", DOUBLE, "2", "3", {"helper.py": "from deep import g"}
    ),
    "a module that only late rows import": in_file(
        "import importlib", "importlib.import_module('plugin').g(3)", "plugin.py", DOUBLE, "2", "3"
    ),
    "a file that is run by path": in_file(
        "import runpy", "runpy.run_path('rules.py')['g'](3)", "rules.py", DOUBLE, "2", "3"
    ),
    "a helper's value, read by getattr": in_file(
        "import helper", "getattr(helper, 'N' + 'O')", "helper.py", "NO = 1", "1", "2"
    ),
    "a setting made in a helper's class": in_builder(
        "import helper\nhelper.Settings.scale = 100",
        "helper.g()",
        "100",
        "200",
        files={"helper.py": "class Settings:\n    scale = 1\ndef g():\n    return Settings.scale\n"},
    ),
    "a helper's table, filled from outside": in_builder(
        "from helper import TABLE, g\nTABLE['a'] = 100",
        "g()",
        "100",
        "200",
        files={"helper.py": "TABLE, NONE = {}, object()\ndef g(t=TABLE, n=NONE):\n    return t['a'] * (n is NONE)\n"},
    ),
    "a helper's function, replaced from outside": in_builder(
        "import helper\nhelper.g = lambda x: 100",
        "helper.h()",
        "100",
        "200",
        files={"helper.py": DOUBLE + "def h():\n    return g(1)\n"},
    ),
    "a C library": Edit(
        "import ctypes\n" + late("ctypes.CDLL('./lib.so').g()"), shell=(C_LIBRARY.format(1), C_LIBRARY.format(2))
    ),
    "a C extension": Edit("import native\n" + late("native.N"), shell=(EXTENSION.format(1), EXTENSION.format(2))),
    # Side files and variables.
    "a file that is read at import": in_file("N = int(open('n.txt').read())", "N", "n.txt", "1", "1", "2"),
    "a file that a helper reads at import": in_file(
        "import helper", "helper.N", "n.txt", "1", "1", "2", {"helper.py": "N = int(open('n.txt').read())"}
    ),
    "a file that is read in setup()": Edit(
        "class F:\n    def setup(self):\n        self.n = int(open('n.txt').read())\n"
        "    def __call__(self, e):\n        return {'x': e['n'] + self.n * (e['n'] > 290)}\nf = F()",
        ("n.txt", "1", "2"),
        {"n.txt": "1"},
    ),
    "a file that only late rows read": in_file(
        "import pathlib", "int(pathlib.Path('n.txt').read_text())", "n.txt", "1", "1", "2"
    ),
    "a file read by bs.read_bytes": in_file("", "int(bs.read_bytes('n.txt'))", "n.txt", "1", "1", "2"),
    "a file read on a thread": in_file(
        "import pathlib\nfrom concurrent.futures import ThreadPoolExecutor",
        "int(ThreadPoolExecutor().submit(pathlib.Path('n.txt').read_text).result())",
        "n.txt",
        "1",
        "1",
        "2",
    ),
    "a file that a library reads": Edit(
        "import numpy\n" + late("int(numpy.load('w.npy')[0])"), shell=(ARRAY.format(1), ARRAY.format(2))
    ),
    "a database": Edit(
        "import sqlite3\n" + late("sqlite3.connect('t.db').execute('select v from t').fetchone()[0]"),
        shell=(SQLITE.format(1), SQLITE.format(2)),
    ),
    "an optional file that appears": Edit(
        "def g():\n    try:\n        return len(open('extra.txt').read())\n    except OSError:\n        return 0\n"
        + late("g()"),
        ("extra.txt", None, "more"),
    ),
    "a folder that gains a file": Edit(
        "import glob\n" + late("len(glob.glob('lists/*.txt'))"), ("lists/b.txt", None, ""), {"lists/a.txt": ""}
    ),
    "an environment variable": Edit(
        "import os\n" + late("int(os.environ['LEVEL'])"), variables=({"LEVEL": "1"}, {"LEVEL": "2"})
    ),
    "a variable that was not set": Edit(
        "import os\nN = int(os.getenv('LEVEL', 0))\n" + late("N"), variables=({}, {"LEVEL": "2"})
    ),
    "what another program says": Edit(
        "import functools, subprocess\n@functools.cache\ndef g():\n"
        "    return int(subprocess.check_output(['cat', 'n.txt']))\n"
        "def f(e):\n    return {'x': e['n'] + g()}",
        ("n.txt", "1", "2"),
        {"n.txt": "1"},
    ),
    # Parameters, settings and inputs.
    "a parameter": Edit(
        "",
        arguments=({"more": 1}, {"more": 2}),
        body="more: int = 0\n    transforms = property(\n"
        "lambda self: [bs.Map(lambda e: {'x': e['n'] + self.more * (e['n'] > 290)})])",
    ),
    "a filter that is added": in_builder("", "0", "[bs.Map(f)]", "[bs.Filter(lambda e: e['n'] != 295), bs.Map(f)]"),
    "an input of the same size": Edit(late("0"), ("rows/3.jsonl", "295", "999")),
    "an input that is added": Edit(late("0"), ("rows/4.jsonl", None, '{"n": 300}\n')),
    "an input that is removed": Edit(late("0"), ("rows/2.jsonl", "", None)),
}

HELPED = "import os, pathlib\nimport helper\nHERE = pathlib.Path(helper.__file__).parent\n" + late(
    "helper.g(int(open('n.txt').read()) + len((HERE / 'n.txt').read_text()) + len(os.getenv('LEVEL', '')))"
)
HELPERS = {"helper.py": DOUBLE, "unused.py": DOUBLE, "n.txt": "1"}


def harmless(change=(), code=HELPED, **more):
    return Edit(code, change, HELPERS, **more)


NO_CHANGES = {
    "nothing": harmless(),
    "a comment": harmless(("b.py", "def f(e):\n", "# Why.\n\n\ndef f(e):  # How.\n")),
    "a docstring": harmless(("b.py", "def f(e):\n", 'def f(e):\n    """What."""\n')),
    "other quotes": harmless(("b.py", "'n.txt'", '"n.txt"')),
    "a comment and a docstring in a helper": harmless(("helper.py", "def g", '"""Helps."""\n# Why.\ndef g')),
    "a module that is not imported": harmless(("unused.py", "2", "3")),
    "a main block": harmless(("helper.py", "def g", "if __name__ == '__main__':\n    print(1)\ndef g")),
    "max_rejects": harmless(("b.py", "max_rejects = 0", "max_rejects = 7"), body="max_rejects = 0"),
    "a version that is raised in the file": harmless(("b.py", "'1.0.0'", "'1.1.0'"), body="version = '1.0.0'"),
    "touched files": harmless(shell=("", "touch rows/* *.py n.txt")),
    "a fresh copy of the input": harmless(shell=("", "cp -r rows copy && rm -r rows && mv copy rows")),
    "a side file that is saved again": harmless(("n.txt", None, "1")),
    "another folder": harmless(shell=("", "cp -r . ../moved && rm -r ./*")),
    "an unrelated variable": harmless(variables=({"EDITOR": "vi"}, {"EDITOR": "ed"})),
    "an unrelated file": harmless(("notes.txt", None, "To do")),
    "a hidden file among the input": harmless(("rows/.DS_Store", None, "x")),
    "a renewed credential": harmless(
        code="import os\n" + late("len(os.environ['SERVICE_TOKEN']) > 0"),
        variables=({"SERVICE_TOKEN": "first-token"}, {"SERVICE_TOKEN": "second-token"}),
    ),
    "a temporary folder": harmless(
        code="import os, tempfile\ndef g():\n    with tempfile.TemporaryDirectory() as folder:\n"
        "        return len(os.listdir(folder))\n" + late("g()").replace("290", "-1")
    ),
    "a log that the function keeps": harmless(code=late("print(e, file=open('log.txt', 'a')) or 0")),
    "everyday globals": harmless(
        code="import logging, pandas\nfrom random import choice\nLOG = logging.getLogger('b')\n"
        "F = pandas.DataFrame({'a': [1]})\n" + late("LOG.debug('') or int(F.a[0]) + choice([1])")
    ),
    "a clock and a dict made from a set": harmless(
        code="import time\nSTART = time.time()\nSTOP = {word: 1 for word in set('abcdefgh')}\n"
        + late("STOP['a'] * (START > 0)"),
        only_in=("command",),
    ),
    "an upgrade that writes the same bytes": harmless(
        shell=("", 'mkdir -p ../lib && cp -rp "$PACKAGE" ../lib && echo "# New." >> ../lib/beam_shards/reader/plan.py')
    ),
}
