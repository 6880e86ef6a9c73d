"""Guesses each node's layer from the names that the exporter left."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Sequence

import onnx

# A path as far as its first numbered module: "encoder/layer.3" of "/encoder/layer.3/output/Add".
_BLOCK = re.compile(r"/?(.{1,200}?[./_]\d+)(?=[./])")
_SEPARATOR = re.compile(r"[./]")
_QUOTED = re.compile(r"'([^']*)'")


def layers(nodes: Sequence[onnx.NodeProto], weights: Iterable[str]) -> list[str | None]:
    """From the node's own scope, or else from its weights' names, or else from its inputs."""
    stored = set(weights)
    scopes = [_scope(node) for node in nodes]
    scoped = any(_modules(scope) for scope in scopes)
    blocks = filter(None, map(_BLOCK.match, scopes if scoped else map(str, stored)))
    containers = {module for block in blocks for module in _modules(block[1])}
    made: dict[str, tuple[int, str]] = {}
    found = []
    for at, (node, scope) in enumerate(zip(nodes, scopes, strict=True)):
        paths = [scope] if scoped else [str(name) for name in node.input if name in stored]
        inherited = max((made[name] for name in node.input if name in made), default=(0, None))[1]
        layer = next(filter(None, (_layer(path, containers) for path in paths)), inherited)
        if layer:
            made.update(dict.fromkeys(node.output, (at, layer)))
        found.append(layer)
    return found


def _scope(node: onnx.NodeProto) -> str:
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
