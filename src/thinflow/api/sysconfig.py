"""`tf.sysconfig`: how this TensorFlow was built, and how to compile against its C interface."""

import collections

__all__ = ["CXX11_ABI_FLAG", "CXX_VERSION", "MONOLITHIC_BUILD", "get_build_info"]
__all__ += ["get_compile_flags", "get_include", "get_lib", "get_link_flags"]

CXX11_ABI_FLAG = 1
CXX_VERSION = 201703
MONOLITHIC_BUILD = 0


def get_build_info() -> collections.OrderedDict[str, bool]:
    """Which vendors' libraries are built in: none."""
    vendors = ("cuda", "rocm", "tensorrt")
    return collections.OrderedDict((f"is_{vendor}_build", False) for vendor in vendors)


def _in_c_library(part: str) -> str:
    from thinflow.capi.loading import own_library

    return str(own_library() / part)


def get_include() -> str:
    """The folder of the C headers. The first call builds the C library, in the cache."""
    return _in_c_library("include")


def get_lib() -> str:
    """The folder of the C library."""
    return _in_c_library("lib")


def get_compile_flags() -> list[str]:
    """The compiler's flags for a library of ops that uses the C interface."""
    return [f"-I{get_include()}", f"-D_GLIBCXX_USE_CXX11_ABI={CXX11_ABI_FLAG}"]


def get_link_flags() -> list[str]:
    """The linker's flags for such a library."""
    return [f"-L{get_lib()}", "-l:libtensorflow_framework.so.2"]
