"""Data to try rankfill on: a simulation, and two public rating sets that are downloaded on first use."""

from rankfill.datasets.fetch import Coat, fetch_coat, fetch_movielens
from rankfill.datasets.simulation import Simulation, simulate

__all__ = ["Coat", "Simulation", "fetch_coat", "fetch_movielens", "simulate"]
