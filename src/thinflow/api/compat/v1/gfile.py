"""`tf.compat.v1.gfile`: the older names of `tf.io.gfile`."""

from thinflow.api.compat.v1._adapting import namespace

_NAMES = {
    "FastGFile Open": "io.gfile.GFile",
    "Copy": "io.gfile.copy oldpath>src newpath>dst overwrite",
    "DeleteRecursively": "io.gfile.rmtree dirname>path",
    "Exists": "io.gfile.exists filename>path",
    "Glob": "io.gfile.glob filename>pattern",
    "IsDirectory": "io.gfile.isdir dirname>path",
    "ListDirectory": "io.gfile.listdir dirname>path",
    "MakeDirs": "io.gfile.makedirs dirname>path",
    "MkDir": "io.gfile.mkdir dirname>path",
    "Remove": "io.gfile.remove filename>path",
    "Rename": "io.gfile.rename oldname>src newname>dst overwrite",
    "Stat": "io.gfile.stat filename>path",
    "Walk": "io.gfile.walk top in_order>topdown",
}

__getattr__, __dir__ = namespace(__name__, "io.gfile", _NAMES)
