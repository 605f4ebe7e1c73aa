"""What a token that is limited to some projects is told about the work of others."""


def test_why_does_not_name_the_jobs_of_other_projects(journal, core, gateway):
    core.submit({"running": {"gpus": 1}}, project="vision")
    reserved = core.submit({"secret-plan": {"gpus": 4, "priority": 1}}, project="vision")
    waiting = core.submit({"small": {"gpus": 1}}, user="lim", project="speech")
    journal.write()
    path = f"/v1/experiments/{waiting}/why"

    whole, limited = gateway.get(path, "ada"), gateway.get(path, "lim")
    assert f"reserved for {reserved}/secret-plan." in whole["summary"]
    assert "reserved for another project's job." in limited["summary"]
    assert [node["reason"] for node in limited["nodes"]] == ["is reserved for another project's job"]
    assert "secret-plan" not in str(limited)
