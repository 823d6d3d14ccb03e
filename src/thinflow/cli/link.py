"""`thinflow link` and `thinflow unlink`."""

from thinflow.cli.reporting import errors_as_exit


def link() -> None:
    """Make `tensorflow` mean thinflow in this environment, for Python, pip and uv."""
    from thinflow.dropin import link as stand_ins

    with errors_as_exit():
        print(f"`import tensorflow` now means thinflow in {stand_ins.link()}.")
    if stand_ins.missing_requirements():
        print(
            "For Keras and the other packages that come with TensorFlow, run "
            "`pip install tensorflow`. It keeps the stand-in."
        )


def unlink() -> None:
    """Undo `thinflow link`."""
    from thinflow.dropin import link as stand_ins

    with errors_as_exit():
        removed = stand_ins.unlink()
    print("Removed the stand-in for TensorFlow." if removed else "This environment is not linked.")
