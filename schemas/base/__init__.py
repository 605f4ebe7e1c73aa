"""What all types build on: names, bounds, index ranges, units, paths and the JSON codec.

It imports nothing else of Rota.
"""
