"""Walk a pickle's opcodes before Python's unpickler does.

That unpickler can be made to exhaust memory, hang or overflow the C stack without calling anything: by a huge
length or memo index, or by hashing and comparing the same large keys over and over.
"""

import pickletools

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.errors import ScenarioError
from olcl_gym.kernels.jit import kernel

_MAX_TUPLE = 2048  # values in a tuple, counting those of the tuples in it
_MAX_SHARED = 512  # bytes in a string that is used more than once
_BULKY = 2**32  # added to the weight of a longer string
_FINE, _CUT, _DAMAGED, _MANY, _NESTED = range(5)
_FAULTS = {
    _CUT: "the pickle is cut short, or claims more data than it holds; copy or download it again",
    _DAMAGED: "the pickle is damaged, or holds more than plain data",
    _MANY: "the pickle holds over {max_values:,} values, which is the limit",
    _NESTED: f"the pickle holds a tuple of over {_MAX_TUPLE:,} values, which is the limit",
}
# What an opcode does. One that takes -1 values takes everything down to the latest mark.
_REFUSE, _STOP, _FRAME, _MARK, _GLOBAL, _LONG, _SIZED, _GET, _PUT, _MEMOIZE, _POP, _PUSH, _TUPLE = range(13)
_OPCODES = {  # name: action, bytes of its argument, values that it takes from the stack
    "STOP": (_STOP, 0, 0),
    "PROTO": (_POP, 1, 0),
    "FRAME": (_FRAME, 8, 0),
    "MARK": (_MARK, 0, 0),
    "GLOBAL": (_GLOBAL, 0, 0),
    "LONG1": (_LONG, 1, 0),
    "BINGET": (_GET, 1, 0),
    "LONG_BINGET": (_GET, 4, 0),
    "BINPUT": (_PUT, 1, 0),
    "LONG_BINPUT": (_PUT, 4, 0),
    "MEMOIZE": (_MEMOIZE, 0, 0),
    "BININT1": (_PUSH, 1, 0),
    "BININT2": (_PUSH, 2, 0),
    "BININT": (_PUSH, 4, 0),
    "BINFLOAT": (_PUSH, 8, 0),
    "STACK_GLOBAL": (_PUSH, 0, 2),
    "REDUCE": (_PUSH, 0, 2),
    "FROZENSET": (_TUPLE, 0, -1),
    "TUPLE": (_TUPLE, 0, -1),
    "SETITEM": (_POP, 0, 2),
    **{f"TUPLE{count}": (_TUPLE, 0, count) for count in (1, 2, 3)},
    **dict.fromkeys(["APPEND", "BUILD"], (_POP, 0, 1)),
    **dict.fromkeys(["APPENDS", "SETITEMS", "ADDITEMS"], (_POP, 0, -1)),
    **dict.fromkeys(["SHORT_BINUNICODE", "SHORT_BINBYTES"], (_SIZED, 1, 0)),
    **dict.fromkeys(["BINUNICODE", "BINBYTES"], (_SIZED, 4, 0)),
    **dict.fromkeys(["BINUNICODE8", "BINBYTES8", "BYTEARRAY8"], (_SIZED, 8, 0)),
    **dict.fromkeys(["NONE", "NEWTRUE", "NEWFALSE"], (_PUSH, 0, 0)),
    **dict.fromkeys(["EMPTY_DICT", "EMPTY_LIST", "EMPTY_TUPLE", "EMPTY_SET"], (_PUSH, 0, 0)),
}
_TABLE = np.zeros((256, 3), np.int64)
for _opcode in pickletools.opcodes:
    _TABLE[ord(_opcode.code)] = _OPCODES.get(_opcode.name, (_REFUSE, 0, 0))


def check_opcodes(payload: bytes, max_values: int) -> None:
    """Refuse a pickle whose loading would take more than time and memory in proportion to its size."""
    room = min(len(payload), max_values) + 1
    fault = _scan(
        np.frombuffer(payload, np.uint8), _TABLE, np.empty(room, np.int64), np.empty(room, np.int64)
    )
    if fault != _FINE:
        raise ScenarioError(_FAULTS[fault].format(max_values=max_values))


@kernel
def _scan(data: Array, table: Array, stack: Array, memo: Array) -> int:
    """Follow the unpickler's stack and memo. Each value is represented by its weight, and a mark by 0."""
    at, top, stored = 0, 0, 0
    for _ in range(len(stack) - 1):
        if at >= len(data) or at + table[data[at], 1] >= len(data):
            return _CUT
        action, width, takes = table[data[at], 0], table[data[at], 1], table[data[at], 2]
        argument = 0
        for byte in range(width):
            argument |= int(np.int64(data[at + 1 + byte])) << (8 * byte)
        at += 1 + width
        weight = 1
        while takes != 0:
            if top == 0:
                return _DAMAGED
            top -= 1
            if stack[top] == 0:
                if takes > 0:
                    return _DAMAGED
                break
            weight += min(stack[top], _BULKY + stack[top] % _BULKY)
            takes -= 1
        weight = weight if action == _TUPLE else 1
        if action == _STOP:
            return _FINE
        if action == _REFUSE or (action == _LONG and argument > 9):
            return _DAMAGED
        if action == _FRAME or action == _SIZED or action == _LONG:
            if not 0 <= argument <= len(data) - at:
                return _CUT
            at += 0 if action == _FRAME else argument
            weight += _BULKY if argument > _MAX_SHARED else 0
        elif action == _GLOBAL:
            lines = 0
            while lines < 2 and at < len(data):
                lines += data[at] == 10
                at += 1
        elif action == _PUT or action == _MEMOIZE:
            if top == 0 or (action == _PUT and argument != stored):
                return _DAMAGED
            memo[stored] = stack[top - 1]
            stored += 1
            continue
        elif action == _GET:
            if argument >= stored or memo[argument] > _BULKY:
                return _DAMAGED
            weight = memo[argument]
        if action != _POP and action != _FRAME:
            if weight % _BULKY > _MAX_TUPLE:
                return _NESTED
            stack[top] = 0 if action == _MARK else weight
            top += 1
    return _MANY
