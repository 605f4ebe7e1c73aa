"""Working with files and folders, for every role: archives, the file stream, permissions and atomic writes.

Nothing here follows a link out of its folder. It may import only the schemas.
"""
