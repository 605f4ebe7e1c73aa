# A search for a small network's settings. `rota results last/tune` lists the trials and marks the best.
code: .
jobs:
  tune:
    command: [python3, train.py, --lr, "${lr}", --width, "${width}", --act, "${act}"]
    search: {lr: {log: [1e-4, 3]}, width: 2..16, act: [relu, tanh]}
    trials: 16
    minimize: loss
    seed: 1
    prune: {first_step: 3}
    max_parallel: 4
    cpus: 0.5
  report:
    needs: tune
    inputs: tune.best
    command: cat "$ROTA_EXPERIMENT_DIR/tune.best/model.txt"
