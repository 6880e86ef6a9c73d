"""ONNX's own node tests."""

import re

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import fuseplan as fp
import fuseplan.chip as fc
from chip.mappings import op_by_op
from onnx_reading.standard_cases import standard_cases

DIFFERENT = re.compile(
    "|".join(
        [
            # ONNX leaves the cast of a float that is out of range undefined.
            r"cast(like)?_FLOAT(16)?_to_U?INT[24]",
            # A value lies halfway between two codes in single precision only.
            r"dynamicquantizelinear$",
            # ONNX Runtime computes what we do.
            r"dilations_large_count_include_pad_is_1_ceil_mode_is_True",
        ]
    )
)


def as_array(x):
    return numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x)


@pytest.mark.slow
def test_what_the_contest_importer_takes_is_taken_and_gives_onnx_s_values():
    ran = approximated = 0
    for model, dims, inputs, outputs in standard_cases():
        name = model.graph.name
        try:
            macs = fp.from_onnx(model, dims).matmul_macs
        except fp.ProblemError:
            continue
        imported = fc.from_onnx(model, dims)
        mapping = op_by_op(imported.workload)
        assert fc.evaluate(mapping).macs == macs, name
        assert fc.Workload.load(imported.workload.to_json()) == imported.workload, name
        assert bool(imported.approximated) == bool(imported.report["approximate_ops"]), name
        approximated += bool(imported.approximated)
        if imported.approximated or DIFFERENT.search(name):
            continue
        feeds = {info.name: as_array(x) for info, x in zip(model.graph.input, inputs, strict=True)}
        found = fc.run(mapping, feeds, model).values()
        for ours, theirs in zip(found, map(as_array, outputs), strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name
            is_short_float = theirs.itemsize <= 2 and theirs.dtype.kind not in "biu"
            tolerance = 2e-2 if is_short_float else 1e-4
            np.testing.assert_allclose(
                ours.astype(float), theirs.astype(float), tolerance, tolerance, err_msg=name
            )
        ran += 1
    assert ran > 600
    assert approximated < ran / 10
