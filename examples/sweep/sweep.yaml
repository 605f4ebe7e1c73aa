# A grid between two steps, on the standard library alone.
#   rota submit examples/sweep/sweep.yaml --wait
#   rota results last/fit --sort loss
name: sweep
code: .
defaults: {time_limit: 5m}
jobs:
  prepare:
    command: python3 prepare.py
  fit:
    needs: prepare
    grid: {lr: [0.001, 0.01, 0.1], seed: 0..1}
    command: [python3, fit.py, --lr, "${lr}", --seed, "${seed}"]
  report:
    needs: fit
    when: always
    command: python3 report.py
