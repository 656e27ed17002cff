# null is the default of AnnoyIndex; random_state follows seed.
name: annoy
n_trees: null
target_recall: null
effort: null
random_state: null
