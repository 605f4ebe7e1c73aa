// Preact with htm, and the few hooks that every part shares.

import { h } from "../vendor/preact.js";
import { useEffect, useLayoutEffect, useReducer, useRef, useState } from "../vendor/hooks.js";
import htm from "../vendor/htm.js";

export { render } from "../vendor/preact.js";
export { useEffect, useErrorBoundary, useLayoutEffect, useMemo, useRef, useState } from "../vendor/hooks.js";

export const html = htm.bind(h);

/** A value that lives outside the component tree. `use` reads it, and re-renders the component when it is set. */
export function observable(value) {
  const listeners = new Set();
  return {
    get: () => value,
    set(next) {
      if (next === value) return;
      value = next;
      listeners.forEach((listener) => listener());
    },
    use() {
      const [, redraw] = useReducer((count) => count + 1, 0);
      const rendered = value;
      useLayoutEffect(() => {
        listeners.add(redraw);
        if (value !== rendered) redraw();
        return () => listeners.delete(redraw);
      }, []);
      return value;
    },
  };
}

/** A function that re-renders the component at most once a frame, and not at all in a hidden tab. */
export function useRedraw() {
  const [, redraw] = useReducer((count) => count + 1, 0);
  const frame = useRef(0);
  useEffect(() => () => cancelAnimationFrame(frame.current), []);
  return () => {
    frame.current ||= requestAnimationFrame(() => {
      frame.current = 0;
      redraw();
    });
  };
}

/** A ref to put on an always rendered element, and that element's inner size. `full` means that it overflows. */
export function useSize() {
  const ref = useRef();
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const element = ref.current;
    let frame = 0;
    const measure = () => {
      const { clientWidth: width, clientHeight: height, scrollHeight } = element;
      const full = scrollHeight > height;
      setSize((old) => (old.width === width && old.height === height && old.full === full ? old : { width, height, full }));
    };
    // Measure in the next frame: browsers report an error if the observer's own callback changes the layout.
    const observer = new ResizeObserver(() => (frame = requestAnimationFrame(measure)));
    observer.observe(element);
    measure();
    return () => {
      observer.disconnect();
      cancelAnimationFrame(frame);
    };
  }, []);
  return [ref, size];
}

export function media(query) {
  const list = matchMedia(query);
  const matches = observable(list.matches);
  list.addEventListener("change", () => matches.set(list.matches));
  return matches;
}

export const narrow = media("(max-width: 720px)");
