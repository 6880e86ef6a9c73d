"""The records as text, a page, a trace and a plan."""
