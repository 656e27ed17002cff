# null is the default of FaissIndex; random_state follows seed.
_target_: nearlab.FaissIndex
index: null
target_recall: null
effort: null
random_state: null
