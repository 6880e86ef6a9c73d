"""Names for ops, from the modules of the model that they come from."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from fuseplan._core.wording import shown
from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.terms import Map
from fuseplan._onnx.ops.drafts import Draft
from fuseplan._onnx.reader import Network, Node
from fuseplan._onnx.reader.layers import scope

_PARAMETER = re.compile(r"(.+)[./](?:weight|kernel)(?:_\w+)?")
# What an op is best known by, wherever in its expression that is.
_STRIKING = ("rotary", "gelu", "silu")
_LONGEST = 200


def op_names(
    drafts: Sequence[Draft], network: Network, taken: Iterable[str]
) -> list[tuple[str, str | None]]:
    """Each op's name, which is not `taken`, and its module's path, if that is known."""
    modules = _modules(drafts, network)
    members = defaultdict(list)
    for draft, module in zip(drafts, modules, strict=True):
        # Without modules, the model's own names for its tensors are the best there are.
        tensor = next(filter(None, node.outputs)) if (node := _origin(draft)) else ""
        members[module or ("" if "/" in tensor else tensor)].append(draft)
    parents = {path[:at] for path in members for at, c in enumerate(path) if c == "."}
    wanted: dict[Draft, str] = {}
    for group, own in members.items():
        main = _main(own, is_leaf=group not in parents) if group else None
        wanted |= {x: group if x is main else f"{group}.{_role(x)}".lstrip(".") for x in own}
    by_tensor = {draft.op.name: draft for draft in drafts}
    for draft in (draft for draft in drafts if wanted[draft].endswith(".rotary")):
        # Queries and keys turn in one module, so each goes by what it turns.
        if turned := by_tensor.get(next(iter(draft.reader.tensors), "")):
            wanted[draft] = f"{wanted[turned]}.rotary"
    used, repeats, names = set(taken), Counter[str](), []
    for draft, module in zip(drafts, modules, strict=True):
        name = stem = shown(wanted[draft], _LONGEST)
        while name in used:
            repeats[stem] += 1
            name = f"{stem}_{repeats[stem] + 1}"
        used.add(name)
        names.append((name, shown(module, _LONGEST) or None))
    return names


def _origin(draft: Draft) -> Node | None:
    return draft.value.origin and draft.value.origin.origin


def _modules(drafts: Sequence[Draft], network: Network) -> list[str]:
    """An op on weights alone belongs with its first reader."""
    readers = Counter(name for node in network.own_nodes for name in node.inputs)
    read_in: dict[str, str] = {}
    modules = []
    for draft in reversed(drafts):
        inherited = read_in.get(draft.op.name) if draft.value.constant else None
        node = _origin(draft)
        modules.append(inherited or (_module(node, network, readers) if node else ""))
        read_in |= dict.fromkeys(draft.reader.tensors, modules[-1])
    return _without_wrappers(modules[::-1])


def _module(node: Node, network: Network, readers: Counter[str]) -> str:
    """Its own weight's name comes first, since optimisers give nodes each other's scopes."""
    for name in node.inputs:
        is_own = name in network.initializers and readers[name] == 1
        if is_own and (parameter := _PARAMETER.fullmatch(name)):
            return _dotted(parameter[1])
    return _dotted((scope(node) or node.outputs[0]).rpartition("/")[0])


def _dotted(path: str) -> str:
    """`layer1.0.conv1` for `/layer1/layer1.0/conv1`, in which a list is named twice."""
    parts = list(filter(None, path.split("/")))
    after = [*parts[1:], ""]
    return ".".join(a for a, b in zip(parts, after, strict=False) if not b.startswith(f"{a}."))


def _without_wrappers(modules: Sequence[str]) -> list[str]:
    """Drops the modules that hold the whole model, but not the name of a numbered list."""
    paths = [module.split(".") if module else [] for module in modules]
    cut = 0
    while len({path[cut] for path in paths if path[cut:]}) == 1:
        following = [path[cut + 1] for path in paths if path[cut + 1 :]]
        if not following or any(map(str.isdecimal, following)):
            break
        cut += 1
    return [re.sub(r"^model(\.(?=\D)|$)", "", ".".join(path[cut:])) for path in paths]


def _main(drafts: Sequence[Draft], is_leaf: bool) -> Draft | None:
    """The op that goes by its module's bare name: its one contraction, or else its result."""
    if products := [draft for draft in drafts if draft.op.kind == "contraction"]:
        has_weight = any(x.constant for x in products[0].value.inputs)
        return products[0] if len(products) == 1 and (is_leaf or has_weight) else None
    made = [draft for draft in drafts if not draft.is_copy] or drafts
    read = {tensor for draft in made for tensor in draft.reader.tensors}
    results = [draft for draft in made if draft.op.name not in read]
    return results[0] if is_leaf and len(results) == 1 else None


def _role(draft: Draft) -> str:
    if draft.is_copy:
        return "copy"
    value = views.beneath(draft.value)
    if isinstance(value, Map):
        striking = (x.role for x in draft.reader.merged if x.role in _STRIKING)
        is_bias = value.function == "add" and any(x.constant for x in value.inputs)
        return value.role or next(striking, None) or ("add_bias" if is_bias else value.function)
    assert value.origin
    return value.role or value.origin.op_type.lower()
