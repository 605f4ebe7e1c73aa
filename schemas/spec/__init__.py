"""What users and nodes describe: experiments, grids, policy, inventories and archives.

The journal stores these, so a field can be added but never renamed. It may import `base`.
"""
