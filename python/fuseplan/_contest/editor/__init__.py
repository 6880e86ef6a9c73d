"""Editing a finished schedule in place, for your own local search."""

from fuseplan._contest.editor.schedule_editor import ScheduleEditor

__all__ = ["ScheduleEditor"]
