"""ONNX import. Only `from_onnx` imports this package, because it needs `onnx`.

`model` reads the file, `facts` works out every shape, and `convert` applies one of `rules` to
each node. Rules speak of N-D values (`views`), which `lowering` turns into 2-D ops.
"""
