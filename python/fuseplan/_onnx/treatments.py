"""What the report says of a node."""

from fuseplan._onnx.reader import treatments

CONTRACTION = ("exact", "a contraction, with any bias or scale as a vector op after it")
ATTENTION = ("exact", "contraction, softmax and contraction; masked scores are computed too")
ELEMENTWISE = ("exact", "part of a vector op, merged with its neighbours where no work is repeated")
REDUCTION = ("exact", "reductions, and vector ops on their results")
SOFTMAX = ("exact", "a softmax op where one contraction sums over it, and otherwise reductions")
QUANTIZED = ("exact", "a vector op between floats and a tensor that keeps its narrow width")
RECURRENT = ("exact", "a contraction for all the inputs, then a contraction and vector ops a step")
LOOKUP = ("exact", "a lookup, which reads only the elements that it picks")
VIEW = ("exact", "an index of its readers")

OPAQUE = ("approximated", "reads its inputs and writes its outputs once, but cannot be run")

NO_OP = treatments.NO_OP
