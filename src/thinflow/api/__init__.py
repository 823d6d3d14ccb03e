"""The public namespace, `tf`. A module `_<area>` exports to it what its `__all__` lists."""

import importlib
from typing import TYPE_CHECKING, Any

import thinflow.ops
import thinflow.runtime.devices.default  # noqa: F401
from thinflow.api import _namespaces
from thinflow.api._index import AREAS
from thinflow.api._publishing import public as _public
from thinflow.api.version import COMPILER_VERSION, GIT_VERSION, VERSION

if TYPE_CHECKING:
    from thinflow.api._arrays import *  # noqa: F403
    from thinflow.api._assorted import *  # noqa: F403
    from thinflow.api._autodiff import *  # noqa: F403
    from thinflow.api._core import *  # noqa: F403
    from thinflow.api._data import *  # noqa: F403
    from thinflow.api._initializers import *  # noqa: F403
    from thinflow.api._logging import *  # noqa: F403
    from thinflow.api._math import *  # noqa: F403
    from thinflow.api._printing import *  # noqa: F403
    from thinflow.api._single_ops import *  # noqa: F403
    from thinflow.api._text import *  # noqa: F403
    from thinflow.api._tracing import *  # noqa: F403

__version__ = VERSION
__git_version__, __compiler_version__ = GIT_VERSION, COMPILER_VERSION
_major_api_version = 2


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return list(AREAS)
    if name in AREAS and name not in _namespaces.namespaces_in(__name__):
        area = importlib.import_module(f"{__name__}.{AREAS[name]}")
        return globals().setdefault(name, _public(getattr(area, name), __name__, name))
    if name == "enable_v2_behavior":  # This module is also `tf.compat.v2`, which has it.
        return importlib.import_module(f"{__name__}.compat.v1").enable_v2_behavior
    return _namespaces.load_namespace(__name__, name)


def __dir__() -> list[str]:
    return [*AREAS, *_namespaces.namespaces_in(__name__), "__version__"]
