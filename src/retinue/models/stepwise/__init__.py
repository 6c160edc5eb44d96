"""Tool use for small models: each reply is put together from short questions with only legal answers."""

from retinue.models.stepwise.model import Stepwise

__all__ = ["Stepwise"]
