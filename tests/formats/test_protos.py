"""Our schemas have TensorFlow's names, numbers and types, under TensorFlow's module names."""

import importlib
import pickle

import pytest
from google.protobuf import text_format

from answers import answer
from thinflow.dropin.private import messages
from thinflow.formats import protos


def layout(descriptor):
    """Each field of a message and of those declared inside it, or each value of an enum."""
    if hasattr(descriptor, "values"):
        return {(descriptor.full_name, value.name, value.number) for value in descriptor.values}
    found = set()
    for field in descriptor.fields:
        kind = field.message_type or field.enum_type
        traits = field.number, field.type, field.is_repeated, kind and kind.name
        found.add((descriptor.full_name, field.name, *traits))
    return found.union(*map(layout, [*descriptor.nested_types, *descriptor.enum_types]))


MODULES = {
    f"{package}.{module}_pb2": names.split()
    for package, modules in messages._PACKAGES.items()
    for module, names in modules.items()
}


def test_every_field_is_as_in_tensorflow():
    def theirs(_tf):
        modules = {name: importlib.import_module(f"tensorflow.core.{name}") for name in MODULES}
        return {
            name: layout(getattr(modules[module], name).DESCRIPTOR)
            for module, names in MODULES.items()
            for name in names
        }

    expected = answer(theirs)
    assert isinstance(expected, dict), expected
    differing = {
        name: layout(getattr(protos, name).DESCRIPTOR) - expected[name] for name in expected
    }
    assert {name: fields for name, fields in differing.items() if fields} == {}


def test_messages_are_real_ones():
    graph = text_format.Parse(
        'node { name: "a" attr { key: "T" value { type: DT_INT32 } } }', protos.GraphDef()
    )
    assert pickle.loads(pickle.dumps(graph)).node[0].attr["T"].type == 3
    with pytest.raises(AttributeError, match="Nothing"):
        protos.Nothing  # noqa: B018


def test_generated_modules_are_imported_by_their_names(run_script):
    done = run_script("""
        import tensorflow as tf
        import tensorflow.core.example.example_pb2 as example_pb2
        from tensorflow.core.framework import graph_pb2, types_pb2
        from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

        assert example_pb2.Example is tf.train.Example
        model = SavedModel(meta_graphs=[{"graph_def": graph_pb2.GraphDef(version=4)}])
        version = model.meta_graphs[0].graph_def.version
        print(types_pb2.DT_STRING, types_pb2.DataType.Name(1), version)
    """)
    assert done.stdout == "7 DT_FLOAT 4\n"
