"""Inference from multiple imputations."""
