"""The workload survey: every ansatz, molecule and way of computing, under one profiler."""

from nnvmc.survey.run import survey

__all__ = ["survey"]
