# null is the default of ExactIndex.
_target_: nearlab.ExactIndex
algorithm: null
