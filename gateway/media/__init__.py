"""Turns any file into what a model takes: load, probe, plan, decode, cache."""
