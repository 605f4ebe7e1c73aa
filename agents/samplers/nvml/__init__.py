"""Reading GPUs through NVML: the driver, each card with its MIG slices and faults, and the links between cards.

Any call can hang, so callers run them on separate threads.
"""
