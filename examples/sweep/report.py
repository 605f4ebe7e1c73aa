"""Name the best of the fits that succeeded."""

import json
import os
from pathlib import Path

models = [
    json.loads(path.read_text()) for path in Path(os.environ["ROTA_EXPERIMENT_DIR"]).glob("fit.*/model.json")
]
best = min(models, key=lambda model: model["loss"])
print(f"Best of {len(models)}: y = {best['slope']:.1f}x {best['offset']:+.1f}, with lr {best['lr']}.")
