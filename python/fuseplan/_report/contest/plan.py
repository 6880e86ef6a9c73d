"""The fused plan as plain data."""

from typing import Any

from fuseplan._core.contest import Action, TensorRole
from fuseplan._report.contest.nest import statements
from fuseplan._report.contest.records import ScheduleRecord, SubgraphRecord, plain

_PRODUCED = (TensorRole.BOUNDARY_OUTPUT, TensorRole.EPHEMERAL)


def plan(explanation: ScheduleRecord) -> dict[str, Any]:
    return {
        "subgraphs": list(map(_kernel, explanation.subgraphs, explanation.schedule)),
        "tensors": _lifetimes(explanation),
    }


def _kernel(subgraph: SubgraphRecord, action: Action) -> dict[str, Any]:
    def made(role: TensorRole) -> list[dict[str, Any]]:
        return [
            {"tensor": t.id, "retained": t.retained} for t in subgraph.tensors if t.role is role
        ]

    return {
        "index": subgraph.index,
        "config": plain(subgraph.config),
        "grid": list(subgraph.grid),
        "steps_per_tile": subgraph.steps_per_tile,
        "order": plain(subgraph.traversal or action.traversal_order),
        "reads": [
            {"tensor": t.id, "resident": t.role is TensorRole.RESIDENT, "in_place": t.in_place}
            for t in subgraph.tensors
            if t.read
        ],
        "ops": [
            {
                "op": op.id,
                "name": op.name,
                "type": op.op_type.value,
                "inputs": list(op.inputs),
                "outputs": list(op.outputs),
            }
            for op in subgraph.ops
        ],
        "ephemerals": made(TensorRole.EPHEMERAL),
        "writes": made(TensorRole.BOUNDARY_OUTPUT),
        "statements": [
            {
                "kind": kind,
                "op" if kind == "job" else "tensor": id,
                "level": piece.level,
                "parts": list(piece.parts),
                "loops": list(piece.loops),
                "limits": list(piece.limits),
            }
            for kind, id, piece in statements(subgraph)
        ],
    }


def _lifetimes(explanation: ScheduleRecord) -> list[dict[str, Any]]:
    graph = explanation.graph
    lives: dict[int, dict[str, Any]] = {}
    for subgraph in explanation.subgraphs:
        for tensor in subgraph.tensors:
            if tensor.id not in lives:
                lives[tensor.id] = {
                    "tensor": tensor.id,
                    "name": tensor.name,
                    "shape": list(tensor.shape),
                    "graph_input": tensor.id in graph.graph_input_tensor_ids,
                    "graph_output": tensor.id in graph.graph_output_tensor_ids,
                    "first": subgraph.index,
                    "last": subgraph.index,
                    "produced_in": [],
                    "stored_in": [],
                    "retained_in": [],
                    "read_in": [],
                }
            life = lives[tensor.id]
            life["last"] = subgraph.index
            if tensor.role in _PRODUCED:
                life["produced_in"].append(subgraph.index)
                if tensor.moved:
                    life["stored_in"].append(subgraph.index)
            if tensor.retained:
                life["retained_in"].append(subgraph.index)
            if tensor.read:
                life["read_in"].append(subgraph.index)
    return [lives[id] for id in sorted(lives)]
