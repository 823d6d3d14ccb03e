"""Reads the parameters of a user's function without evaluating its annotations.

From Python 3.14 an annotation is evaluated when it is asked for, and may name what does not exist.
"""

from __future__ import annotations

import functools
import inspect
import sys

if sys.version_info >= (3, 14):
    from annotationlib import Format

    signature = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)
    annotations_of = functools.partial(inspect.get_annotations, format=Format.FORWARDREF)
else:
    signature, annotations_of = inspect.signature, inspect.get_annotations
