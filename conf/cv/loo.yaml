name: loo
