"""Ways to train a model. Each is a `Task` in a file of its own, and `training.loop` runs any of them."""
