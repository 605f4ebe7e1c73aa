// A what-if run, which reports its progress a line at a time. Leaving the page stops it.

import { post } from "../http.js";
import { useFeed } from "./feed.js";

async function* documents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    yield* lines.filter(Boolean).map((line) => JSON.parse(line));
  }
}

/** `{progress}`, and at last `{result}`. Each new `question` object is one run. */
export function useSimulation(question) {
  return useFeed((feed) => {
    async function run() {
      let last = { progress: 0 };
      feed.publish(last);
      for await (last of documents(await post("simulations?progress=true", question, feed.signal))) feed.publish(last);
      if (!last.result) throw new Error(last.error ?? "The answer was cut short; run it again.");
    }

    if (question) run().catch(feed.fail);
    else feed.publish(null);
  }, [question]);
}
