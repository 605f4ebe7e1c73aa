"""Working with files and folders, for every role."""
