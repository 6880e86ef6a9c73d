"""Notices a shape that was edited in a saved workload, and that the saved ranks would overrule.

A saved op has the extent of every rank. Mostly a rank spans an axis, and the two must agree. But
a slice, padding or a window may fit a tensor of any shape. So a file lists under `saved_for` the
shapes of the tensors that are used like that, and an edit shows as a difference from the list. It
repeats the options of an import there too, since the ops follow from those.

A file without the list leaves less to go by: a tensor whose end no op's reads come near.
"""

import copy
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fuseplan._core.checks import as_list
from fuseplan._core.chip.errors import WorkloadError
from fuseplan._core.chip.expressions import Access, Call, Index, Operand
from fuseplan._core.chip.ops import Op, Output, Tensor
from fuseplan._core.errors import FuseplanWarning
from fuseplan._core.keys import json_object, strict_object
from fuseplan._core.values import brief

KEY = "saved_for"
_IMPORT_OPTIONS = ("dims", "constants", "dropped_outputs")


@dataclass
class _Use:
    """How an op or an output indexes one axis of a tensor."""

    user: Op | Output
    tensor: Tensor
    axis: int
    index: Index
    operand: Operand | None = None

    @property
    def size(self) -> int:
        return self.tensor.shape[self.axis]

    @property
    def span(self) -> range:
        ranks = self.user.ranks
        return self.index.span({rank: range(max(ranks[rank], 1)) for rank, _ in self.index.terms})

    @property
    def is_plain(self) -> bool:
        return self.index.rank is not None or self.index == Index()

    @property
    def is_whole(self) -> bool:
        return self.is_plain and self.span == range(self.size)

    @property
    def looks_meant(self) -> bool:
        """Whether it ends about where the axis does, or is plainly a slice, a shift or a part."""
        span, terms = self.span, self.index.terms
        if self.operand and len(self.operand.parts) > 1 and span.stop > self.size:
            alike = (x for part in self.operand.parts for x in part.indices if x.terms == terms)
            starts = {self.index.offset - x.offset for x in alike if x.offset < self.index.offset}
            return not starts or self.size in starts
        is_view = isinstance(self.user.value, Operand) and not getattr(self.user, "reduction", None)
        is_shifted = len(terms) == 1 and self.index.offset != 0
        if is_view or is_shifted or span.start > 0 or any(factor < 0 for _, factor in terms):
            return True
        step = max((factor for _, factor in terms), default=1)
        padding = max(-span.start, 0) + step * (len(terms) > 1)
        return self.size - step < span.stop <= self.size + padding

    def __str__(self) -> str:
        kind = "op" if isinstance(self.user, Op) else "output"
        if self.index.rank:
            reach = f"the rank {self.index} is {len(self.span):,}"
        else:
            reach = f"the index {self.index} ends at {self.span.stop:,}"
        return (
            f"{kind} {brief(self.user.name)}: {reach}, but {brief(self.tensor.name)} is "
            f"{self.size:,} long on axis {self.axis}"
        )


def saved_for(
    users: Iterable[Op | Output], tensors: Mapping[str, Tensor], data: Mapping[str, Any]
) -> dict[str, Any]:
    """The entry for a file whose other entries are `data`."""
    loose = (use.tensor for use in _uses(users, tensors) if not use.is_whole)
    options = {key: copy.deepcopy(data[key]) for key in _IMPORT_OPTIONS if key in data}
    return {**options, "shapes": {tensor.name: list(tensor.shape) for tensor in loose}}


def check_unedited(
    saved: Iterable[Op | Output], tensors: Mapping[str, Tensor], data: Mapping[str, Any]
) -> None:
    """`saved` has the ops and outputs whose entries in `data` fix their ranks or shapes."""
    keys = (*_IMPORT_OPTIONS, "shapes")
    record = strict_object(data[KEY], (), keys, f"entry {KEY}", WorkloadError)
    for key in _IMPORT_OPTIONS:
        now, then = data.get(key), record.get(key)
        # An older file has dims, and a record that was added by hand does not repeat them.
        if (now or then) and now != then and (key in record or key != "dims"):
            if isinstance(now, Mapping) and isinstance(then, Mapping):
                changed = [name for name in {**now, **then} if now.get(name) != then.get(name)]
                now, then = ({name: x.get(name) for name in changed} for x in (now, then))
            raise WorkloadError(
                f"{key} has {brief(now)}, but the ops were made for {brief(then)}; "
                "import the model again to change that"
            )
    shapes = json_object(record.get("shapes", {}), (), f"entry {KEY}.shapes", WorkloadError)
    for use in _uses(saved, tensors):
        name, shape = use.tensor.name, list(use.tensor.shape)
        if name in shapes:
            old = list(as_list(shapes[name], f"the shape of {brief(name)} in {KEY}", WorkloadError))
            if old != shape:
                raise WorkloadError(
                    f"{brief(name)} has the shape {shape}, but the ranks that read it were saved "
                    f"for {brief(old)}. Change them to suit, and then its shape in {KEY}"
                )
        elif use.is_plain and not use.is_whole:
            raise WorkloadError(_advice(use))


def check_plausible(
    saved: Iterable[Op | Output], tensors: Mapping[str, Tensor], editable: Collection[str]
) -> None:
    """For a file that has no list. A misfit of the `editable` is refused, and others warned of."""
    axes: dict[tuple[str, int], list[_Use]] = defaultdict(list)
    for use in _uses(saved, tensors):
        is_made_here = isinstance(use.user, Op) and use.user.output.tensor == use.tensor.name
        is_named_after = isinstance(use.user, Output) and use.user.name == use.tensor.name
        if (is_made_here or is_named_after) and use.index.rank and not use.is_whole and editable:
            raise WorkloadError(_advice(use))
        # Other outputs may show any part of a tensor.
        if not is_made_here and isinstance(use.user, Op):
            axes[use.tensor.name, use.axis].append(use)
    misfits = [uses[0] for uses in axes.values() if not any(use.looks_meant for use in uses)]
    for use in misfits:
        if use.tensor.name in editable:
            raise WorkloadError(_advice(use))
    for use in [use for use in misfits if use.index.rank][:1]:
        message = f"{use}. That is read as a slice or as padding; if it is not, edit the rank"
        warnings.warn(message, FuseplanWarning, stacklevel=2)


def check_plausible_dims(dims: Mapping[str, int], tensors: Mapping[str, Tensor]) -> None:
    """For a file that has no list. It cannot refuse, since an unread input is left out."""
    sizes = {size for tensor in tensors.values() for size in tensor.shape}
    for name in [name for name, size in dims.items() if size not in sizes][:1]:
        message = (
            f"dims has {name} as {dims[name]:,}, but no tensor has an axis of that size. It only "
            "records the import; to change it, import the model again"
        )
        warnings.warn(message, FuseplanWarning, stacklevel=2)


def _advice(use: _Use) -> str:
    entry = f'"{KEY}": {{"shapes": {{"{use.tensor.name:.60}": {list(use.tensor.shape)}}}}}'
    return (
        f"{use}. Make them agree, or delete the saved ranks and shapes of the ops, and all but the "
        f"names of the outputs, so that they follow. If a slice or padding is meant, add {entry}"
    )


def _uses(users: Iterable[Op | Output], tensors: Mapping[str, Tensor]) -> Iterator[_Use]:
    for user in users:
        operands = user.operands if isinstance(user, Op) else [user.value]
        accesses: list[tuple[Access, Operand | None]] = [(x, y) for y in operands for x in y.parts]
        if isinstance(user, Op):
            accesses.append((user.output, None))
            if user.table and isinstance(user.value, Call):
                for axis, pick in enumerate(user.value.arguments):
                    if isinstance(pick, Index):
                        yield _Use(user, tensors[user.table], axis, pick)
        for access, operand in accesses:
            for axis, index in enumerate(access.indices):
                yield _Use(user, tensors[access.tensor], axis, index, operand)
