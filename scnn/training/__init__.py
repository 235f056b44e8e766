"""Training one run: its config and recipe, the task, the callbacks of `model.fit`, and the run directory."""
