"""From the graph to a workload.

`plan` decides which values are stored, `reading` turns views into indices, `drafts` makes an op of
each stored value, and `workload` names them and puts them together.
"""
