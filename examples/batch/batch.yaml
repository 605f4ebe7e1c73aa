# One job for each line of a file, with a deadline that drives the forecast.
#   rota submit examples/batch/batch.yaml --wait
name: checksums
code: .
deadline: 10m
jobs:
  checksum:
    grid: {path: {lines: inputs.txt}}
    command: cksum "$path" | tee "$ROTA_OUTPUT_DIR/checksum.txt"
    cpus: 0.25
    estimate: 1s
    retries: 1
    max_parallel: 100
    max_failures: 10
