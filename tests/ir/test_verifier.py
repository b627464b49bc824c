import pytest

from histostory.errors import Position
from histostory.ir import nodes
from histostory.ir.nodes import TRUE, Const, Label, Value
from histostory.ir.opcodes import Op
from histostory.ir.types import FLOAT32, INT32
from histostory.ir.verifier import MalformedError, verify

AT, ONE = Position("k.py", 1, ""), Const.of(INT32, 1)
VALUE = Value(INT32)


def add(result, *args):
    return nodes.Compute(AT, (result,), args, Op.ADD)


def block(body, results=(), args=()):
    label = Label()
    label.exits.append(nodes.Exit(AT, (), args, label))
    return nodes.Block(AT, results, (), label, [*body, *label.exits])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ([add(Value(INT32), VALUE, ONE)], "not visible"),
        ([block([add(VALUE, ONE, ONE)]), add(Value(INT32), VALUE, ONE)], "not visible"),
        ([add(VALUE, ONE, ONE), add(VALUE, ONE, ONE)], "a second time"),
        ([add(VALUE, ONE, Const.of(FLOAT32, 1))], "cannot take"),
        ([block([], (VALUE,), (TRUE,))], "cannot take"),
        ([nodes.Exit(AT, (), (), Label())], "leaves no region"),
        ([nodes.Repeat(AT, (), ())], "cannot take"),
        ([nodes.Block(AT, (), (), Label(), [add(VALUE, ONE, ONE)])], "runs off its end"),
    ],
)
def test_malformed_code_is_refused_by_cause(body, words):
    with pytest.raises(MalformedError, match=words):
        verify(nodes.Program("k", AT, (), body))
