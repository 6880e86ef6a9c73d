"""What a model computes, as a DAG of whole tensors in which nothing is stored yet.

`terms` has the nodes. The other modules make them, and give the same node for the same request.
"""
