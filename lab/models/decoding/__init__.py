"""Sampling tokens from a language model."""

from lab.models.decoding.loop import decode, sample

__all__ = ["decode", "sample"]
