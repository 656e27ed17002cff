name: wine
path: null
