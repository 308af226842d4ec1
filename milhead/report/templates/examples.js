// A tag's hits, false alarms and misses: each a relevance curve over a strip of frames.

const examplesOfTags = tags.map(() => []);
for (const example of report.examples) examplesOfTags[example.tag].push(example);

function clock(seconds) {
  const tenths = Math.round(seconds * 10);
  const [hours, minutes] = [Math.floor(tenths / 36000), Math.floor(tenths / 600) % 60];
  const start = hours ? `${hours}:${String(minutes).padStart(2, "0")}` : minutes;
  return `${start}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

const imageOf = (picture, alt) => html("img", { src: `data:image/webp;base64,${picture.image}`, alt });

// Drawn in a box of 1000 by 100 that stretches to the card's width.
function relevanceCurve(example, strip) {
  const x = (seconds) => 1000 * Math.min(Math.max(seconds / (example.duration || 1), 0), 1);
  const y = (q) => 76 - 72 * q;
  const { times, q } = example;
  const points = times.map((seconds, at) => [x(seconds), y(q[at])]);
  const line = pathOf([[0, y(q[0])], ...points, [1000, y(q.at(-1))]]);
  const bands = (spans, kind, top, name) =>
    (spans ?? []).map(([start, end]) =>
      svg("rect", { class: kind, x: x(start), y: top, width: Math.max(x(end) - x(start), 4), height: 6 },
        tooltip(`${name} ${clock(start)} to ${clock(end)}`)));
  const threshold = y(tags[example.tag].moment);
  const peak = [x(example.peak), y(Math.max(...q))];
  return svg("svg", { class: "relevance", viewBox: "0 0 1000 100", preserveAspectRatio: "none", role: "img" },
    svg("rect", { class: "track", y: y(1), width: 1000, height: y(0) - y(1) }),
    svg("path", { class: "area", d: `${line}V${y(0)}H0Z` }),
    svg("line", { class: "threshold", x2: 1000, y1: threshold, y2: threshold }),
    svg("path", { class: "line", d: line }),
    svg("path", { class: "peak", d: pathOf([peak, peak]) }),
    bands(example.found, "found", 79, "Found"),
    bands(example.truth, "truth", 87, "True"),
    (strip?.times ?? []).map((seconds) =>
      seconds !== null && svg("line", { class: "taken", x1: x(seconds), x2: x(seconds), y1: 95, y2: 100 })),
  );
}

function exampleCard(example) {
  const strip = report.pictures[example.video];
  const best = report.pictures[`${example.video}-${example.tag}`];
  const curve = relevanceCurve(example, strip);
  const describe = (seconds, q) => `${fixed(q, 2)} at ${clock(seconds)} of ${clock(example.duration)}`;
  const resting = `peak ${describe(example.peak, Math.max(...example.q))}`;
  const reading = html("span", { class: "reading" }, resting);
  curve.addEventListener("pointermove", (event) => {
    const box = curve.getBoundingClientRect();
    const seconds = ((event.clientX - box.left) / box.width) * example.duration;
    const gaps = example.times.map((each) => Math.abs(each - seconds));
    const nearest = gaps.indexOf(Math.min(...gaps));
    reading.textContent = describe(example.times[nearest], example.q[nearest]);
  });
  curve.addEventListener("pointerleave", () => (reading.textContent = resting));
  return html("article", { class: "card example" },
    html("div", { class: "title" },
      html("bdi", { class: "video", title: example.name }, example.name),
      html("span", { class: "score", title: "The video's score for this tag" }, fixed(example.score))),
    html("div", { class: "body" },
      best && html("div", { class: "best" }, imageOf(best, `The frame at ${clock(example.peak)}`),
        html("span", {}, clock(example.peak))),
      html("div", { class: "timeline" }, curve, strip && imageOf(strip, "Frames across the video"))),
    html("div", { class: "title note" },
      html("span", { class: "labelled" },
        example.tags.length ? ["Labelled ", joined(example.tags.map(tagLink))] : "Labelled with no tag",
        example.tagCount > example.tags.length && ` and ${example.tagCount - example.tags.length} more`),
      reading),
  );
}

function showExamples(tag) {
  const confusions = tag.confused.map(([other, count]) => [tagLink(other), ` (${grouped(count)})`]);
  const kinds = [
    ["hits", "Best hits", tag.positives - tag.misses, "labelled so, and found"],
    ["alarms", "Worst false alarms", tag.alarms,
      ["tagged, but not labelled so", confusions.length > 0 && ["; most often labelled ", joined(confusions)]]],
    ["misses", "Worst misses", tag.misses, "labelled so, but under the threshold"],
  ];
  byId("examples").replaceChildren(...kinds.map(([kind, heading, count, meaning]) => {
    const examples = examplesOfTags[tag.id].filter((example) => example.kind === kind);
    return html("div", { class: `kind ${kind}` },
      html("h3", {}, heading, html("span", { class: "note" }, count ? [`${counted(count, "video")} `, meaning] : "none")),
      count > 0 && !examples.length && html("p", { class: "note" }, "Left out, to keep this file small."),
      html("div", { class: "pair" }, examples.map(exampleCard)));
  }));
}
