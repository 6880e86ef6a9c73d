"""Guesses each node's layer from the names that the exporter left."""

import functools
import re
from collections.abc import Container

import onnx

from fuseplan._onnx.reader.network import Network
from fuseplan._onnx.reader.node import Node

# A path as far as its first numbered module: "encoder/layer.3" of "/encoder/layer.3/output/Add".
_BLOCK = re.compile(r"/?(.{1,200}?[./_]\d+)(?=[./])")
_SEPARATOR = re.compile(r"[./]")
_QUOTED = re.compile(r"'([^']*)'")
_MOST_CALLERS = 32


def layers(network: Network) -> list[str | None]:
    """By `Node.number`: from its scope, or else from its weights' names, or else its inputs."""
    nodes, stored = network.own_nodes, {*network.inputs, *network.initializers}
    scopes = [scope(node) for node in nodes]
    scoped = any(_modules(path) for path in scopes)
    blocks = filter(None, map(_BLOCK.match, set(scopes) if scoped else stored))
    containers = {module for block in blocks for module in _modules(block[1])}
    layer_of = functools.cache(lambda path: _layer(path, containers))
    made: dict[str, tuple[int, str]] = {}
    found = []
    for at, node in enumerate(nodes):
        paths = [scopes[at]] if scoped else [name for name in node.inputs if name in stored]
        inherited = max((made[name] for name in node.inputs if name in made), default=(0, None))[1]
        layer = next(filter(None, map(layer_of, paths)), inherited)
        if layer:
            made.update(dict.fromkeys(node.outputs, (at, layer)))
        found.append(layer)
    return found


def scope(node: Node) -> str:
    """The path that the exporter left, if any. Its modules are all that precedes the last `/`."""
    path = _written_scope(node.proto)
    # Every call of a function shares its nodes' names, so a caller knows better which block it is.
    for _ in range(_MOST_CALLERS):
        if not node.parent:
            break
        node = node.parent
        outer = _written_scope(node.proto)
        path = outer if not path or _BLOCK.match(outer) else path
    return path


def _written_scope(node: onnx.NodeProto) -> str:
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            # A printed list of ever deeper modules, which ends with the node's own name.
            modules = _QUOTED.findall(str(entry.value))[:-1]
            return f"{modules[-1]}/" if modules else ""
    return str(node.name) if "/" in str(node.name) else ""


def _modules(path: str) -> list[str]:
    """The modules that hold `path`, outermost first."""
    path = path[:200].lstrip("/")
    return [path[: cut.start()] for cut in _SEPARATOR.finditer(path) if cut.start()]


def _layer(path: str, containers: Container[str]) -> str | None:
    """The numbered block, or else the outermost module that holds no such blocks."""
    if block := _BLOCK.match(path):
        return block[1]
    modules = _modules(path)
    return next((m for m in modules if m not in containers), modules[-1] if modules else None)
