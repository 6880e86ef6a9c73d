"""Fitting a chip's overheads and efficiencies to measured latencies."""

from fuseplan._studies.calibrate.result import CalibratedRow, Calibration, CalibrationError
from fuseplan._studies.calibrate.run import calibrate

__all__ = ["CalibratedRow", "Calibration", "CalibrationError", "calibrate"]
