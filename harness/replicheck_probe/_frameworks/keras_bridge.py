"""Lets a Keras that was written for TensorFlow 1 run, unchanged, on TensorFlow 2.

`export` copies the function into its scripts, so it has its own imports and needs nothing else.
"""


def bridge_old_keras() -> None:
    """Puts back what Python, TensorFlow and h5py have moved since Keras 2.1 and 2.2."""
    import collections.abc
    import sys
    import types

    import h5py
    import tensorflow
    from tensorflow.python.framework import ops
    from tensorflow.python.ops import control_flow_ops

    # TensorFlow tries to import Keras. That leaves modules behind which have the wrong `tf`.
    for name in [name for name in sys.modules if name.partition(".")[0] == "keras"]:
        del sys.modules[name]
    v1 = sys.modules["tensorflow"] = tensorflow.compat.v1
    vars(collections).setdefault("Iterable", collections.abc.Iterable)
    if sys.version_info >= (3, 12):  # it has no distutils
        from packaging.version import Version

        versions = sys.modules["distutils.version"] = types.ModuleType("distutils.version")
        vars(versions).update(StrictVersion=Version)
    vars(control_flow_ops).setdefault("while_loop", v1.while_loop)
    vars(ops).setdefault("_TensorLike", (v1.Tensor, v1.SparseTensor, v1.IndexedSlices))

    # h5py 2 returned bytes for an attribute that was saved as bytes, and Keras decodes them.
    read = h5py.AttributeManager.__getitem__

    def read_bytes(attributes: h5py.AttributeManager, name: str) -> object:
        value = read(attributes, name)
        if h5py.check_dtype(vlen=attributes.get_id(name).dtype) is not bytes:
            return value
        return value.encode() if isinstance(value, str) else value.astype(bytes)

    if h5py.version.version_tuple[0] >= 3:
        h5py.AttributeManager.__getitem__ = read_bytes
