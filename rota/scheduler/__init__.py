"""The pure scheduler: inputs go in and facts come out, with no I/O, clock or random source.

`engine` ties the packages together. It may import the projections, `specfile` and the schemas.
"""
