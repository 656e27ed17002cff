defaults:
  - reading
  - _self_

model: null
row: 0
