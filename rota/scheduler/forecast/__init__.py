"""Forecasts: when an experiment will finish, and how many nodes would meet its deadline.

`estimate` is the entry point, and only reads the state. It may import `policy` and `fit`.
"""
