"""Loops over bytes and numbers, written as plain Python functions and run as machine code.

    @native
    def measure(texts: Texts, sizes: Ints) -> int:
        for index, text in enumerate(texts):
            sizes[index] = len(text)
        return 0

A call takes NumPy arrays, `bytes`, integers and floats, gives one integer, and leaves the GIL to
other threads if it is long. It is compiled and cached once for each combination of dtypes.

The language is a small part of Python:

- Integers have 64 bits and wrap around, a truth value is 0 or 1, and floats are doubles. A
  variable keeps one kind of value.
- An array is a flat view, with `len`, indexing, slicing and `for`. Every index and bound is
  checked, and one that is negative or too large raises `IndexError`. An element of an array of
  dtype `SPAN` is itself a view of bytes. `==` compares the content of two views of bytes.
- The statements are assignment, `if`, `while`, `for` over a view, `range` or `enumerate`, `break`,
  `continue` and `return`. Tuples group values. `x in CONSTANTS` tests an integer.
- Global numbers, tuples, `bytes` and arrays are constants. Other functions are inlined, so they
  cannot recurse, and a branch on a constant argument costs nothing.
- `min`, `max`, `abs`, `int`, `float` and `bool` are built in, and `operations` has the rest.
"""

from thinflow.compiler.native.calling import native
from thinflow.compiler.native.views import SPAN, Bytes, Floats, Ints, Texts, View

__all__ = ["SPAN", "Bytes", "Floats", "Ints", "Texts", "View", "native"]
