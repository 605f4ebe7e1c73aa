"""Data-parallel training that can be stopped at any moment, and goes on from its last checkpoint."""

import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

STEPS = int(os.environ.get("STEPS", "2000"))
STEPS_BETWEEN_CHECKPOINTS = 100
CHECKPOINT = Path(os.environ["ROTA_OUTPUT_DIR"], "checkpoint.pt")  # the same folder for every attempt


def newest_checkpoint() -> dict | None:
    """Each node keeps its own, so the ranks agree on the newest that any of them has."""
    found = [None] * dist.get_world_size()
    dist.all_gather_object(found, torch.load(CHECKPOINT, map_location="cpu") if CHECKPOINT.exists() else None)
    return max(filter(None, found), key=lambda checkpoint: checkpoint["step"], default=None)


def save(checkpoint: dict) -> None:
    """In one step, so that a kill cannot leave half a file."""
    draft = CHECKPOINT.with_suffix(f".{dist.get_rank()}")
    torch.save(checkpoint, draft)
    draft.replace(CHECKPOINT)


def report(step: int, loss: float) -> None:
    print(f"step {step}: loss {loss:.4f}")
    with open(os.environ["ROTA_METRICS_FILE"], "a") as metrics:
        print(json.dumps({"loss": loss, "step": step, "progress": step / STEPS}), file=metrics)


def main() -> None:
    local_rank = int(os.environ["LOCAL_RANK"])
    device = torch.device(f"cuda:{local_rank}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    print(f"rank {dist.get_rank()} of {dist.get_world_size()} on {os.environ['ROTA_NODE']}")

    layers = torch.nn.Sequential(torch.nn.Linear(2, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)).to(device)
    model = DistributedDataParallel(layers)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    done = 0
    if checkpoint := newest_checkpoint():
        layers.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        done = checkpoint["step"]
        print(f"resumed after step {done}")

    for step in range(done + 1, STEPS + 1):
        torch.manual_seed(step * dist.get_world_size() + dist.get_rank())
        inputs = torch.rand(64, 2, device=device) * 4 - 2
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.prod(dim=1, keepdim=True).sin())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % STEPS_BETWEEN_CHECKPOINTS == 0 or step == STEPS:
            if local_rank == 0:
                save({"step": step, "model": layers.state_dict(), "optimizer": optimizer.state_dict()})
            if dist.get_rank() == 0:
                report(step, loss.item())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
