# null is the default of AnnoyIndex; random_state follows seed.
_target_: nearlab.AnnoyIndex
n_trees: null
target_recall: null
effort: null
random_state: null
