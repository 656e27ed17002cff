# nearlab recall: recall against speed, for vectors without labels.
defaults:
  - reading
  - _self_
  - data: null
  - reduce: null
  - backend: null

data:
  name: null
  target: null      # a column to leave out
  features: []
  drop: []
  categorical: []
  test: null        # a file of queries
  queries: 2000     # rows to hold out, if there is no such file

k: 10
metric: auto
p: 2
scaling: none
reduce:
  name: none
  dims: null
backend:
  name: [faiss, annoy]
seed: 0

cluster: null
dry_run: false
