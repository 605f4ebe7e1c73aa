// A what-if simulation, which streams its progress as JSON lines. Leaving the page stops it.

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

/** `{progress}` while a simulation runs, and then `{result}`. Each new `question` object starts a new run. */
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
