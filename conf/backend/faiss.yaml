# null is the default of FaissIndex; random_state follows seed.
name: faiss
index: null
target_recall: null
effort: null
random_state: null
