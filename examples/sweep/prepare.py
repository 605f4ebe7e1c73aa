"""Write noisy points of the line y = 3x - 1."""

import json
import os
import random
from pathlib import Path

draw = random.Random(0)
points = [(x, 3 * x - 1 + draw.gauss(0, 0.1)) for x in (draw.uniform(-1, 1) for _ in range(200))]
Path(os.environ["ROTA_OUTPUT_DIR"], "points.json").write_text(json.dumps(points))
print(f"Wrote {len(points)} points.")
