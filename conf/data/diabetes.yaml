name: diabetes
path: null
