"""Work on weights, done afresh for another reader."""

from dataclasses import replace

from fuseplan._onnx.graph.terms import Affine, Concat, Map, Merge, Pad, Term, View


def cloned(value: Term) -> Term:
    """An equal value that shares none of its elementwise steps with this one."""
    steps: set[Term] = set()
    pending = [value]
    while pending:
        if isinstance(step := pending.pop(), Map | View) and step not in steps:
            steps.add(step)
            pending += step.inputs
    new: dict[Term, Term] = {}
    for step in sorted(steps, key=lambda x: x.serial):
        twin: Term
        if isinstance(step, Map):
            arguments = (new.get(x, x) if isinstance(x, Term) else x for x in step.arguments)
            twin = replace(step, arguments=tuple(arguments))
        elif isinstance(step, Concat) and not new.keys().isdisjoint(step.parts):
            twin = replace(step, parts=tuple(new.get(x, x) for x in step.parts))
        elif isinstance(step, Affine | Merge | Pad) and step.x in new:
            twin = replace(step, x=new[step.x])
        else:
            continue
        twin.bits, twin.origin, twin.role = step.bits, step.origin, step.role
        new[step] = twin
    return new.get(value, value)
