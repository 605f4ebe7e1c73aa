"""Pictures of every page of the staged cluster: light and dark, on a laptop and a phone.

python -m tests.browser.screenshots FOLDER    # also renews those that docs/images holds
"""

import base64
import shutil
import sys
from pathlib import Path

from tests.browser.stage import PRETRAINING, SWEEP, WAITING, staged
from tests.support.browser import LAPTOP, PHONE, Tab, chromium
from tests.support.waiting import until

IMAGES = Path(__file__).parents[2] / "docs" / "images"
SCALE = 1.5

PAGES = {
    "cluster": ("", "a.gpu"),
    "experiments": ("experiments", ".progress"),
    "experiment": (f"experiments/{SWEEP}?group=train&sort=metric:accuracy&desc=1", ".plot canvas"),
    "timeline": (f"experiments/{SWEEP}?tab=timeline", ".bar"),
    "files": (f"experiments/{SWEEP}?tab=files", ".line"),
    "job": (f"experiments/{PRETRAINING}/jobs/train", "[aria-label=loss] canvas"),
    "waiting": (f"experiments/{WAITING}/jobs/train", ".reasons"),
    "compare": (f"compare?runs={SWEEP}/train.0,{SWEEP}/train.1,{SWEEP}/train.2", ".row"),
    "submit": (f"submit?from={SWEEP}", "textarea"),
    "schedules": ("schedules", ".empty, .row"),
    "node": ("nodes/gpu-05", ".plot canvas"),
    "usage": ("usage", ".row"),
    "events": ("events", ".row"),
    "what-if": ("what-if?add_nodes=2x8:L40S", ".plot canvas"),
    "health": ("admin", ".finding"),
    "people": ("admin?tab=people", ".row"),
    "tokens": ("admin?tab=tokens", ".row"),
    "policy": ("admin?tab=policy", ".question"),
    "disk": ("admin?tab=disk", ".row"),
}
LOOKS = {
    "light": {"viewport": LAPTOP, "color_scheme": "light", "device_scale_factor": SCALE},
    "dark": {"viewport": LAPTOP, "color_scheme": "dark", "device_scale_factor": SCALE},
    "phone": {"viewport": PHONE, "color_scheme": "light", "device_scale_factor": SCALE},
}


def photograph(tab, name, file):
    path, telling = PAGES[name]
    page = tab.visit(path)
    page.locator(telling).first.wait_for()
    page.wait_for_timeout(1500)  # for the rest of the page, which comes on other sockets
    # Playwright's own screenshots are PNG or JPEG, and WebP is a third of their size.
    options = {
        "format": "webp",
        "quality": 82,
        "clip": {"x": 0, "y": 0, "scale": SCALE, **page.viewport_size},
    }
    picture = tab.context.new_cdp_session(page).send("Page.captureScreenshot", options)
    file.write_bytes(base64.b64decode(picture["data"]))


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with staged() as cluster, chromium() as browser:
        until(lambda: cluster.client.experiment(SWEEP).counts.get("succeeded", 0) > 8, timeout=600)
        for look, options in LOOKS.items():
            tab = Tab(browser, cluster.url, **options).sign_in(cluster.token)
            for name in PAGES:
                photograph(tab, name, folder / f"{name}-{look}.webp")
            assert tab.errors == []
            tab.close()
    for kept in IMAGES.glob("*.webp"):
        shutil.copy(folder / kept.name, kept)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
