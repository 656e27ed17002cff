defaults:
  - reading
  - _self_

model: null
