name: digits
path: null
