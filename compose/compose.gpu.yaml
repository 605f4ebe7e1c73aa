# Gives the node this machine's NVIDIA GPUs, through the NVIDIA Container Toolkit. It fits either other file:
#   docker compose -f compose/compose.yaml -f compose/compose.gpu.yaml up --detach
services:
  rota:
    pid: host  # NVML names processes by the host's pids
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
