"""The parts of `rota doctor` that read this machine: its checks in `machine`, and the bug report in `bundle`.

They need no gateway. The cluster's checks are in `rota.api.doctor`, and the client's in `rota.sdk.diagnosis`.
It may import `rota.local` and all below it, but nothing beyond the base install until that is known to be there.
"""
