// A virtual list, which renders only the rows in view, all of one height.

import { route } from "../route.js";
import { html, useEffect, useLayoutEffect, useRef, useSize, useState } from "../ui.js";

/** Browsers limit an element's height. For a taller list, one pixel of scrolling stands for several. */
const MAX_HEIGHT_PX = 8e6;
const SPARE_PX = 100;
/** Rows are positioned from an origin that moves in steps of this many rows, since huge offsets lose precision. */
const ORIGIN_ROWS = 8192;
const NEAR_END_ROWS = 30;
const HEADER_PX = 32;

/**
 * A virtual list. `shifted` is the number of rows removed from the top minus those added there, so that the view
 * can stay on the same rows. While `following` it stays at the end; `onFollow` is called when the user scrolls away
 * from the end, or back to it. After Back, a list with an `aria-label` returns to where it was.
 */
export function Virtual(props) {
  const { count, rowHeight, row, header, empty, minWidth, shifted = 0, handle, following, onFollow, onEnd, ...rest } = props;
  const [ref, size] = useSize();
  const [, setScrolled] = useState(0);
  const last = useRef({ top: 0, shifted, wanted: route.get().memory.lists.get(rest["aria-label"]) }).current;

  const view = (size.height || innerHeight) - (header ? HEADER_PX : 0);
  const height = Math.min(count * rowHeight, MAX_HEIGHT_PX);
  const bottom = Math.max(0, height - view);
  const scale = height === MAX_HEIGHT_PX ? (count * rowHeight - view) / bottom : 1;
  const moved = last.top ? ((shifted - last.shifted) * rowHeight) / scale : 0;
  const top = following ? bottom : Math.min(bottom, Math.max(0, last.top - moved));
  const first = Math.max(0, Math.floor((top * scale - SPARE_PX) / rowHeight));
  // A list that does not overflow yet may grow, so render a window's height of rows. One that has not been measured
  // renders none; it is measured before it is painted.
  const room = size.full ? size.height : innerHeight;
  const end = size.width ? Math.min(count, Math.ceil((top * scale + room + SPARE_PX) / rowHeight)) : first;

  function scrollTo(position) {
    ref.current.scrollTop = position;
    last.top = ref.current.scrollTop;
  }

  useLayoutEffect(() => {
    if (following || moved) scrollTo(top);
    last.shifted = shifted;
    if (!last.wanted || following || !count) return;
    // A list that loads in pages gets there in steps: each scroll to its end brings the next page.
    scrollTo(last.wanted);
    setScrolled(last.top);
    if (last.top >= last.wanted - 1 || (size.width && !onEnd)) last.wanted = null;
  });
  useEffect(() => void (end + NEAR_END_ROWS > count && onEnd && onEnd()), [end, count, onEnd]);

  if (handle) {
    const show = (index) => {
      scrollTo((index * rowHeight - view / 2) / scale);
      setScrolled(last.top);
    };
    handle.current = { show, element: () => ref.current };
  }

  function onScroll({ target }) {
    const atEnd = target.scrollTop > target.scrollHeight - target.clientHeight - rowHeight;
    if (target.scrollTop < last.top && !atEnd) onFollow?.(false);
    if (target.scrollTop > last.top && atEnd) onFollow?.(true);
    if (Math.abs(target.scrollTop - last.top) > 1) last.wanted = null;
    route.get().memory.lists.set(rest["aria-label"], target.scrollTop);
    setScrolled((last.top = target.scrollTop));
  }

  // A row's position stays the same while others come and go, so the browser lays out and paints only new rows.
  const origin = first - (first % ORIGIN_ROWS);
  function placed(index) {
    const content = row(index);
    return html`<div key=${content.key ?? index} style=${{ top: `${(index - origin) * rowHeight}px` }}>${content}</div>`;
  }

  // Reuse the previous render's rows: Preact skips a virtual node that is the same object as before.
  const drawn = last.row === row && last.origin === origin ? (index) => last.rows[index - last.first] : () => null;
  const rows = Array.from({ length: Math.max(0, end - first) }, (_, index) => drawn(first + index) ?? placed(first + index));
  Object.assign(last, { row, rows, first, origin });
  const offset = origin * rowHeight - top * (scale - 1);
  return html`<div ...${rest} role=${count ? rest.role : "group"} ref=${ref} tabindex="0" onScroll=${onScroll} style=${{ "--row": `${rowHeight}px` }}>
    ${count > 0 && header}
    ${count === 0 && empty}
    <div class="rows" style=${{ height: `${height}px`, minWidth }}>
      <div class=${scale === 1 ? null : "scaled"} style=${{ transform: `translateY(${offset}px)` }}>${[...rows]}</div>
    </div>
  </div>`;
}
