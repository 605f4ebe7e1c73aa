name: resnet-sweep
project: vision
deadline: 20m
code: .
defaults: {pass_env: [CARDS], memory: 256M}
jobs:
  prepare:
    command: sleep 4
    estimate: 5s
  baseline:
    needs: prepare
    command: python3 -S train.py
    env: {STEPS: 20}
    gpus: 1
    gpu_model: A100
  train:
    needs: prepare
    grid: {width: [128, 256, 512, 768, 1024, 2048], lr: [3e-4, 1e-3, 3e-3, 1e-2, 1e-1]}
    command: python3 -S train.py
    env: {STEPS: 100}
    gpus: 1
    gpu_model: A100
    estimate: 2m
    max_parallel: 9
  evaluate:
    needs: [train, baseline]
    when: always
    command: sleep 10
    estimate: 10s
  report:
    needs: evaluate
    estimate: 5s
    tasks:
      - {name: collect, command: sleep 2}
      - {name: plot, command: sleep 2}
