"""The checks of `rota doctor` that need a server, a module each. `examination` runs them in a gateway.

Only `examination` may import the gateway, since `rota.doctor` runs some checks while no gateway answers.
"""
