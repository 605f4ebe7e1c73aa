"""Commands that submit work, follow it, change it and fetch its files.

It may import `reports` and `display`.
"""
