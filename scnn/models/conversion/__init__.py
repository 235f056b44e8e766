"""Conversion of real Keras models to an algebra."""

from scnn.models.conversion.converter import convert_model

__all__ = ["convert_model"]
