# What approximate search costs in accuracy, and whether it is any faster.
data: digits
k: [1, 3, 5, 10]
metric: euclidean
scaling: none
backend:
  name: [exact, partition, faiss, annoy]
  index: [ivf, hnsw]
  target_recall: [0.5, 0.8, 0.95]
