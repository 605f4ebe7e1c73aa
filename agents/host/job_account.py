"""Which of Rota's secrets the account of this node's jobs could read."""

import grp
import os
from contextlib import suppress

from rota.agents.owner import Owner
from rota.config.agent import SUBMITTER, AgentSettings
from rota.config.load import home_folder
from rota.fs.machine_id import machine_id
from rota.schemas.spec.inventory import JobAccount


def job_account(settings: AgentSettings) -> JobAccount:
    if settings.run_as == SUBMITTER:
        return JobAccount(SUBMITTER, None, machine_id())
    own = Owner(os.geteuid(), os.getegid(), tuple(os.getgroups()))
    account = Owner.named(settings.run_as) if settings.run_as else own
    is_root, owns_server_home = account.uid == 0, False
    with suppress(KeyError):
        is_root = is_root or grp.getgrnam("docker").gr_gid in account.groups
    with suppress(OSError):
        owns_server_home = (home_folder() / "secrets.json").stat().st_uid == account.uid or is_root
    return JobAccount(
        settings.run_as, account.uid, machine_id(), is_root or account.uid == own.uid, owns_server_home
    )
