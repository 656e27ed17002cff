name: students
path: null
