"""Files that are not Rota experiments: those of other systems, and workload traces.

`rota.specfile.foreign` loads a system's module by name. It may import the rest of `specfile`.
"""
