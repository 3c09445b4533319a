"""The build: plan -> produce -> sift -> layout -> write -> claim -> move -> commit.

Each stage is a plain function of one unit of work (`stages.py` lists them), and `graph.py` has Beam
schedule them. Only the modules that submit a graph import Beam.
"""
