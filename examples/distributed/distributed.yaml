# PyTorch across two nodes, through a bare torchrun. It saves checkpoints, and resumes after preemption.
# torchrun must be at the same place on your PATH on both nodes.
#   rota submit examples/distributed/distributed.yaml --wait
# For GPUs, add --set gpus=8: each node then starts one worker for each.
name: distributed
code: .
jobs:
  train:
    command: [torchrun, train.py]
    ranks: 2
    placement: spread
    preemptible: true
    retries: 2
    env: {STEPS: 2000}
