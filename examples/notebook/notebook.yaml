# JupyterLab on a GPU for a working day. It must be installed where the job runs.
#   rota submit examples/notebook/notebook.yaml
#   rota show last/lab     # its address
#   rota logs last/lab     # its token, which everyone who may read the logs can see
name: notebook
jobs:
  lab:
    command: jupyter lab --no-browser --ip 0.0.0.0 --port "$ROTA_PORT_JUPYTER"
    ports: [jupyter]
    gpus: 1
    time_limit: 8h
    on_timeout: succeed
