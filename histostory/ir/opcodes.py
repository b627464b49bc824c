"""The operations of instructions. Operands have the types shown: no conversion is implicit."""

from enum import Enum, auto


class _Named(Enum):
    def __str__(self) -> str:
        return self.name.lower()

    # Members are singletons, and Enum's own hash is slow enough to show in compile times.
    __hash__ = object.__hash__


class Op(_Named):
    """Pure operations: they cannot fault, and each lane's result depends on that lane alone."""

    # T, T -> T. Integers wrap, and DIV and REM truncate. A packed pair works field by field.
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    REM = auto()
    MIN = auto()  # ignores one NaN, and puts -0 below +0
    MAX = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    MULHI = auto()  # the upper half of the full product
    # T -> T
    NEG = auto()
    ABS = auto()
    NOT = auto()
    BREV = auto()
    # T, any integer -> T
    SHL = auto()
    SHR = auto()
    # T, T -> bool
    LT = auto()
    LE = auto()
    GT = auto()
    GE = auto()
    EQ = auto()
    NE = auto()
    # an integer -> int32
    POPC = auto()
    FFS = auto()
    CLZ = auto()

    SELECT = auto()  # bool, T, T -> T
    CONVERT = auto()  # by value; the detail may be a Rounding
    MATH = auto()  # the detail names a row of `maths.ROUTINES`
    EXTRACT = auto()  # the bytes from the detail's offset on, as the result's type
    PACK = auto()  # the operands at the detail's offsets, with zeros between them
    OFFSET = auto()  # pointer, index, stride in bytes -> pointer
    # These take the counter, stop and step of a counted loop. The step may have either sign.
    WITHIN = auto()  # whether the counter has yet to reach the stop
    ADVANCE = auto()  # counter + step, or the stop if that sum does not fit the type


COMPARISONS = frozenset({Op.LT, Op.LE, Op.GT, Op.GE, Op.EQ, Op.NE})
BIT_COUNTS = frozenset({Op.POPC, Op.FFS, Op.CLZ})


class Rounding(_Named):
    """By default a float rounds to the nearest even, and an integer toward zero."""

    EVEN = auto()
    ZERO = auto()
    DOWN = auto()
    UP = auto()
    AWAY = auto()  # to the nearest, and a tie away from zero
    ODD = auto()


class WarpOp(_Named):
    """Operations over the active lanes of a warp."""

    # value, int32 operand, int32 width
    SHFL = auto()
    SHFL_UP = auto()
    SHFL_DOWN = auto()
    SHFL_XOR = auto()
    # bool
    BALLOT = auto()
    ALL = auto()
    ANY = auto()
    # value
    REDUCE_ADD = auto()
    REDUCE_MIN = auto()
    REDUCE_MAX = auto()
    REDUCE_AND = auto()
    REDUCE_OR = auto()
    REDUCE_XOR = auto()


SHUFFLES = frozenset({WarpOp.SHFL, WarpOp.SHFL_UP, WarpOp.SHFL_DOWN, WarpOp.SHFL_XOR})
REDUCTIONS = {WarpOp[f"REDUCE_{name}"]: Op[name] for name in "ADD MIN MAX AND OR XOR".split()}


class AtomicOp(_Named):
    ADD = auto()
    SUB = auto()
    MIN = auto()
    MAX = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    EXCH = auto()
    CAS = auto()  # compares bits
    INC = auto()  # 0 if old >= value, else old + 1
    DEC = auto()  # value if old is 0 or above value, else old - 1


class Hint(_Named):
    """How an access to GM treats the core's data cache."""

    NONE = auto()
    CACHED = auto()  # what a plain access does, asked for by name
    BYPASS = auto()  # straight from or to L2


class Space(_Named):
    GM = auto()
    UB = auto()  # each block has its own
    LOCAL = auto()  # each thread has its own: registers if the passes manage, or else stack
