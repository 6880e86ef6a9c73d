"""`explain` and its result."""

from collections.abc import Iterable
from typing import Any

from fuseplan._core.checks import whole_number
from fuseplan._core.chip.evaluate import evaluate
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.solve import Objective, checked_objective, lower_bound
from fuseplan._core.errors import FuseplanError
from fuseplan._core.files import StrPath, write_atomically
from fuseplan._core.values import brief
from fuseplan._report.chip.figures import kernel_records, tensor_kinds
from fuseplan._report.chip.records import KernelRecord, MappingRecord
from fuseplan._report.chip.render.nest import short_nest
from fuseplan._report.chip.render.page import page
from fuseplan._report.chip.render.text import report
from fuseplan._report.chip.render.trace import trace
from fuseplan._report.chip.verdicts import costliest_boundaries

_MOST_BOUNDARIES = 6

_Indices = Iterable[int] | None


class ExplainedKernel(KernelRecord):
    """Where one kernel's time, traffic and room go."""

    __slots__ = ()

    def loop_nest(self) -> str:
        """Its tree with short names, and what each buffer moves."""
        return short_nest(self)

    def __repr__(self) -> str:
        return f"<ExplainedKernel {self.index} {brief(self.name)}: {self.cost.latency_us:,.6g} us>"


class Explanation(MappingRecord):
    """Where a legal mapping's time, traffic and room go.

    `print` gives a summary, and Jupyter shows the page of `to_html`.
    """

    __slots__ = ()
    kernels: tuple[ExplainedKernel, ...]

    def to_text(self, *, kernels: _Indices = None) -> str:
        """A summary, then each of `kernels` in full; by default, the row that takes longest."""
        return report(self, self._chosen(kernels))

    def to_html(self, *, kernels: _Indices = None, title: str | None = None) -> str:
        """One page that needs no network. `kernels` picks those to show in full."""
        return self._page(self._chosen(kernels), title, framed=False)

    def to_trace(self) -> dict[str, Any]:
        """Chrome Trace Event JSON, for Perfetto."""
        return trace(self).to_json()

    def write_html(
        self, path: StrPath, *, kernels: _Indices = None, title: str | None = None
    ) -> None:
        write_atomically(path, self.to_html(kernels=kernels, title=title))

    def write_trace(self, path: StrPath) -> None:
        write_atomically(path, trace(self).to_text())

    def _repr_html_(self) -> str:
        return self._page(None, None, framed=True)

    def _page(self, chosen: list[KernelRecord] | None, title: str | None, framed: bool) -> str:
        boundaries = costliest_boundaries(self, _MOST_BOUNDARIES)
        return page(self, boundaries, chosen, title, framed)

    def _chosen(self, indices: _Indices) -> list[KernelRecord] | None:
        if indices is None:
            return None
        chosen, count = set(), len(self.kernels)
        for value in indices:
            if not 0 <= (index := whole_number(value, "a kernel's index")) < count:
                raise FuseplanError(
                    f"there is no kernel {brief(index)}; the mapping has {count:,}, numbered from 0"
                )
            chosen.add(index)
        return [self.kernels[index] for index in sorted(chosen)]

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return f"<Explanation: {len(self.kernels):,} kernels, {self.cost.latency_us:,.6g} us>"


def explain(mapping: Mapping, *, objective: Objective = "latency") -> Explanation:
    """Where the time, traffic and room go. Raises `MappingError` as `evaluate` does.

    The page says why ops are not fused, and judges that by `objective`.
    """
    cost, kinds = evaluate(mapping), tensor_kinds(mapping.workload)
    goal = checked_objective(objective, mapping.chip)
    kernels = tuple(kernel_records(ExplainedKernel, mapping, cost, kinds))
    bound = lower_bound(mapping.workload, mapping.chip)
    return Explanation(mapping, goal, cost, bound, kernels, kinds)
