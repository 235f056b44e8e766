"""Training on label maps: the task, its batches and metrics, and running a model over a scene of any size."""
