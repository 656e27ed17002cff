name: iris
path: null
