"""Helpers for tests that run the real programs."""

from .machine import BUILD, SOURCE, Machine, wait_until
from .stream import Stream

__all__ = ["BUILD", "SOURCE", "Machine", "Stream", "wait_until"]
