# Which small network best tells two spirals apart? Run it again with: rota submit spirals.yaml --wait
name: spirals
project: demo
code: .
jobs:
  prepare:
    command: python3 spirals.py prepare
  train:
    needs: prepare
    grid: {hidden: [4, 12, 24], rate: [0.01, 0.05]}
    command: python3 spirals.py train
    cpus: 0.5
    time_limit: 10m
  report:
    needs: train
    command: python3 spirals.py report
