"""What is wrong with the cluster, as `rota status`, the dashboard and the gauge `rota_problems` show it.

`monitor` runs the checks, which have a module each. It may import `ingest` and `stores`.
"""

NO_LEADER = "no_leader"
ROLE_DOWN = "role_down"
ROLE_RESTARTING = "role_restarting"
LAG = "lag"
DISK = "disk"
CERTIFICATE = "certificate"
CHANNEL = "channel"

KINDS = (NO_LEADER, ROLE_DOWN, ROLE_RESTARTING, LAG, DISK, CERTIFICATE, CHANNEL)
