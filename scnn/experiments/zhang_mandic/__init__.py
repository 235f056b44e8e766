"""The experiments of Zhang and Mandic (2016) on complex learning rates, and the same question for the LeNets."""
