"""Data whose target is a label map: a class for each position of a scene, of tiles, or of signals.

A `Split` then has inputs `(n, *space, channels)` and class indices `(n, *space)`. A position that is unlabeled, or that
belongs to another split, has the index `UNLABELED`. One scene is an array of one example.
"""
