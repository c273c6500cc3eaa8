"""Data to try rankfill on: a simulation, and two public rating sets that are downloaded on first use."""

from rankfill.datasets.simulation import Simulation, simulate

__all__ = ["Simulation", "simulate"]
