"""Scheduling as a game in plain text, for language-model agents."""

from fuseplan.text._command import Command, format_action
from fuseplan.text._env import StepResult, TextEnv
from fuseplan.text._replies import parse_action
from fuseplan.text._tasks import LEVELS, Task

__all__ = ["LEVELS", "Command", "StepResult", "Task", "TextEnv", "format_action", "parse_action"]
