"""A sizing's lines in a resume file. This is a stored format: change it only with a new version."""

from dataclasses import replace
from typing import Any

from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.evaluate import evaluate
from fuseplan._core.chip.mapping import Mapping, kernels_json, read_kernels
from fuseplan._core.chip.workload import Workload
from fuseplan._core.keys import json_object
from fuseplan._studies.journal import digest
from fuseplan._studies.size.grid import SWEPT
from fuseplan._studies.size.task import Found, MapperSettings


class SizeCodec:
    def __init__(self, workload: Workload, chip: Chip, settings: MapperSettings) -> None:
        self._workload, self._chip = workload, chip
        # What each point has for itself is left out, and so are labels.
        fixed = {k: v for k, v in chip.to_json().items() if k not in (*SWEPT, "name", "sources")}
        self.header: dict[str, Any] = {
            "format": "fuseplan-size",
            "version": 1,
            "workload": digest(workload._contents()),
            "chip": digest(fixed),
            "settings": vars(settings),
        }

    def place(self, point: Chip) -> tuple[Any, ...]:
        return tuple(getattr(point, key) for key in SWEPT)

    def record(self, point: Chip, outcome: Found) -> dict[str, Any]:
        return {key: getattr(point, key) for key in SWEPT} | {"kernels": kernels_json(outcome)}

    def parse(self, record: Any) -> tuple[Chip, Found]:
        record = json_object(record, (*SWEPT, "kernels"), "point")
        chip = replace(self._chip, **{key: record[key] for key in SWEPT})
        if kernels := read_kernels(record["kernels"], self._workload):
            evaluate(Mapping._trusted(self._workload, chip, kernels))
        return chip, tuple(kernels)
