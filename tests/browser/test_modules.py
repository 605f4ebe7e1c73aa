"""Modules that the gateway has joined do what they would have done apart."""

import pytest

from rota.api.dashboard.modules import joined

LIBRARY = """var a=1,b=2;export{a as one,b};export default function(){return"default"}
/*
export function absent() {}
*/"""
MODULES = {
    "lib/small.js": LIBRARY,
    "js/shared.js": 'export { one as first } from "../lib/small.js";\nexport const seen = [];\n',
    "js/parts/left.js": """import { seen } from "../shared.js";
const own = "left";
seen.push(own);
export class Left {}
""",
    "js/main.js": """import give from "../lib/small.js";
import { b as two } from "../lib/small.js";
import { Left } from "./parts/left.js";
import { first, seen } from "./shared.js";
const own = "main";
return_to_test([...seen, own, first, two, give(), Left.name]);
""",
}


def test_each_runs_once_after_its_imports_and_keeps_its_own_names(browser):
    script = joined("js/main.js", MODULES.__getitem__)
    with browser.new_page() as page:
        found = page.evaluate(f"() => new Promise((return_to_test) => {{ {script} }})")
    assert found == ["left", "main", 1, 2, "default", "Left"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('import { three } from "../lib/small.js";', "does not export three"),
        ('import { self } from "./main.js";', "imports itself"),
        ('import * as all from "./shared.js";', "cannot be joined"),
        ("export let count = 0;", "cannot be joined"),
    ],
)
def test_what_would_not_work_joined_is_refused(text, said):
    with pytest.raises(ValueError, match=said):
        joined("js/main.js", (MODULES | {"js/main.js": text}).__getitem__)
