"""The `rota` command.

`main` lists the commands, and imports a command's module only when it runs, to keep start-up short. It may import
all of Rota.
"""
