"""What trains any task: the loop, its optimizers and its checkpoints."""
