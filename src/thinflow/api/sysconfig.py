"""`tf.sysconfig`: how this TensorFlow was built, and how to compile against its C interface."""

import collections
import re

__all__ = ["CXX11_ABI_FLAG", "CXX_VERSION", "MONOLITHIC_BUILD", "get_build_info"]
__all__ += ["get_compile_flags", "get_include", "get_lib", "get_link_flags"]

CXX11_ABI_FLAG = 1
CXX_VERSION = 201703
MONOLITHIC_BUILD = 0


def get_build_info() -> collections.OrderedDict[str, bool | str]:
    """Which vendors' libraries are in use, with the versions of CUDA and cuDNN that pip installed.

    Keras orders a recurrent layer's gates by this whenever it sees a GPU. thinflow's cuDNN ops
    have CUDA's order on any device, so every GPU counts as a CUDA build and none as a ROCm build.
    """
    from importlib import metadata

    from thinflow.runtime.devices import default, inventory

    has_cuda = default.has_plugin_for("cuda")
    info: dict[str, bool | str] = {
        "is_cuda_build": has_cuda or bool(inventory.hardware("GPU")),
        "is_rocm_build": False,
        "is_tensorrt_build": False,
    }
    for package in metadata.distributions() if has_cuda else ():
        if found := re.fullmatch(
            r"nvidia[-_](?:(cuda)[-_]runtime|(cudnn))([-_]cu\d+)?", package.name
        ):
            parts = package.version.split(".")[: 3 if found[1] else 1]
            info[f"{found[1] or found[2]}_version"] = ".".join(parts)
    return collections.OrderedDict(sorted(info.items()))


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
