name: time
