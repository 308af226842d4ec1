// The table of tags, and the tag that is chosen from it. The address names it, as in #tag-3.

const ROWS_AT_ONCE = 500;
const columns = [
  { key: "name", title: "Tag", format: (name) => name },
  { key: "ap", title: "AP", hint: "Average precision over videos" },
  { key: "frameAp", title: "Frame AP", hint: "Average precision over frames", isOptional: true },
  { key: "positives", title: "Positives", hint: `In the ${report.split} videos`, format: grouped },
  { key: "precision", title: "Precision", hint: "At the tag's threshold" },
  { key: "recall", title: "Recall", hint: "At the tag's threshold" },
  { key: "alarms", title: "False alarms", format: grouped },
  { key: "misses", title: "Misses", format: grouped },
  { key: "trained", title: "Trained on", hint: "Positive training videos", format: grouped },
  { key: "r", title: report.parameter, hint: "The pooling's parameter", format: (r) => fixed(r, 1), isOptional: true },
  { key: "nu", title: "Spread ν", hint: "Spread of relevance within a video", isOptional: true },
].filter(({ key, isOptional }) => !isOptional || tags.some((tag) => tag[key] !== null));

const view = { key: "ap", isFalling: true, rowLimit: ROWS_AT_ONCE, listed: [], chosen: null };
const collator = new Intl.Collator("en", { numeric: true });
const tableBody = document.querySelector("tbody");
const searchable = (text) => text.normalize("NFKC").toLowerCase();

// Undefined values come last, whichever way the order runs.
function compareTags(first, second) {
  const [a, b] = [first[view.key], second[view.key]];
  if (a === null || b === null) return (a === null) - (b === null);
  return (view.key === "name" ? collator.compare(a, b) : a - b) * (view.isFalling ? -1 : 1);
}

function tableRow(tag) {
  const cells = columns.map(({ key, format = fixed }) => {
    const cell = html("td", { class: key }, key === "name" ? tagLink(tag.id) : format(tag[key]));
    if (key === "name") cell.title = tag.name;
    if (key === "ap") cell.style.setProperty("--share", tag.ap ?? 0);
    return cell;
  });
  return html("tr", { "data-tag": tag.id, "aria-current": tag === view.chosen }, cells);
}

function showTable() {
  const wanted = searchable(byId("filter").value.trim());
  view.listed = tags.filter((tag) => searchable(tag.name).includes(wanted)).sort(compareTags);
  tableBody.replaceChildren(...view.listed.slice(0, view.rowLimit).map(tableRow));
  byId("more").hidden = view.listed.length <= view.rowLimit;
  byId("row-count").textContent = (wanted ? `${grouped(view.listed.length)} of ` : "") + counted(tags.length, "tag");
  document.querySelectorAll("th").forEach((header, at) => {
    const order = view.isFalling ? "descending" : "ascending";
    header.setAttribute("aria-sort", columns[at].key === view.key ? order : "none");
  });
}

function drawPrecisionRecall(tag) {
  byId("curve-caption").replaceChildren(html("bdi", {}, tag.name), html("span", { class: "note" }, `AP ${fixed(tag.ap)}`));
  byId("operating-point").textContent =
    (tag.precision === null
      ? `No video reaches the threshold of ${fixed(tag.threshold)}.`
      : `At the threshold of ${fixed(tag.threshold)}: precision ${fixed(tag.precision)}, recall ${fixed(tag.recall)}.`) +
    (tag.isShared ? " Too rare in validation for a threshold of its own." : "");
  if (!tag.curve.length) return drawNothing(byId("curve"), `No ${report.split} video has this tag.`);
  const chance = tag.positives / report.videoCount;
  drawChart(byId("curve"), axisOver([0, 1], "recall"), axisOver([0, 1], "precision"), (x, y) => {
    // Each precision holds from the recall before it, so the area underneath is the AP.
    const line = pathOf(tag.curve.flatMap(([recall, precision], at) =>
      [at ? tag.curve[at - 1][0] : 0, recall].map((each) => [x(each / 1000), y(precision / 1000)])));
    return [
      svg("path", { class: "area", d: `${line}V${y(0)}H${x(0)}Z` }),
      svg("line", { class: "threshold", x1: x(0), x2: x(1), y1: y(chance), y2: y(chance) }),
      svg("text", { class: "start", x: x(0) + 4, y: y(chance) + (chance > 0.9 ? 14 : -5) }, "chance"),
      svg("path", { class: "line", d: line }),
      tag.precision !== null && svg("circle", { class: "operating", cx: x(tag.recall), cy: y(tag.precision), r: 5.5 }),
    ];
  });
}

function drawProfile() {
  const ranked = tags.filter((tag) => tag.ap !== null).sort((a, b) => b.ap - a.ap);
  const mean = ranked.reduce((sum, tag) => sum + tag.ap, 0) / ranked.length;
  const xAxis = axisOver([0, ranked.length], "tags, by rank");
  xAxis.high = ranked.length;
  xAxis.ticks = xAxis.ticks.filter((tick) => tick <= ranked.length);
  const stride = Math.ceil(ranked.length / 600); // More bars than this would be thinner than a pixel.
  drawChart(byId("profile"), xAxis, axisOver([0, 1], "AP"), (x, y) => {
    const pitch = x(stride) - x(0);
    return [
      ranked.map((tag, rank) => rank % stride === 0 &&
        svg("a", { href: `#tag-${tag.id}`, tabindex: -1 },
          svg("rect", {
            class: rank >= ranked.length - Math.ceil(ranked.length / 10) ? "bar worst" : "bar",
            x: x(rank), y: y(tag.ap), width: pitch > 4 ? pitch - 1 : pitch + 0.5, height: y(0) - y(tag.ap),
          }),
          tooltip(`${tag.name}: ${fixed(tag.ap)}`))),
      svg("line", { class: "threshold", x1: x(0), x2: x(ranked.length), y1: y(mean), y2: y(mean) }),
      svg("text", { class: "end", x: x(ranked.length), y: y(mean) + (mean > 0.95 ? 14 : -5) }, "mAP"),
    ];
  });
}

function choose(tag) {
  view.chosen = tag;
  for (const row of tableBody.rows) row.setAttribute("aria-current", Number(row.dataset.tag) === tag.id);
  byId("tag-name").textContent = tag.name;
  drawPrecisionRecall(tag);
  showExamples(tag);
  if (report.parameter) drawParameterCourses(tag);
}

// Scrolls the table alone, and only if the chosen row is out of its sight.
function revealRow() {
  const row = tableBody.querySelector('[aria-current="true"]');
  const box = document.querySelector(".table");
  const offset = row ? row.offsetTop - box.scrollTop : NaN;
  if (offset < row?.offsetHeight || offset > box.clientHeight - row?.offsetHeight) {
    box.scrollTop = row.offsetTop - box.clientHeight / 2;
  }
}

function chooseInPlace(tag) {
  history.replaceState(null, "", `#tag-${tag.id}`);
  choose(tag);
  revealRow();
}

function followAddress() {
  const tag = tags[location.hash.match(/^#tag-(\d+)$/)?.[1]];
  if (!tag) return;
  choose(tag);
  revealRow();
  byId("tags").scrollIntoView();
}

function stepThroughTable(step) {
  const count = view.listed.length;
  if (count) chooseInPlace(view.listed[(view.listed.indexOf(view.chosen) + step + count) % count]);
}

document.querySelector("thead tr").append(...columns.map(({ key, title, hint = "" }) => {
  const button = html("button", { title: hint }, title);
  button.addEventListener("click", () => {
    view.isFalling = key === view.key ? !view.isFalling : key !== "name";
    view.key = key;
    showTable();
    document.querySelector(".table").scrollTop = 0;
  });
  return html("th", { class: key, scope: "col" }, button);
}));
tableBody.addEventListener("click", (event) => {
  const row = event.target.closest("tr");
  event.preventDefault();
  if (row) chooseInPlace(tags[row.dataset.tag]);
});
byId("filter").addEventListener("input", () => {
  showTable();
  if (view.listed.length && !view.listed.includes(view.chosen)) chooseInPlace(view.listed[0]);
});
byId("more").addEventListener("click", () => {
  view.rowLimit += ROWS_AT_ONCE;
  showTable();
});
byId("previous").addEventListener("click", () => stepThroughTable(-1));
byId("next").addEventListener("click", () => stepThroughTable(1));
addEventListener("hashchange", followAddress);
// A link to the address that is already shown fires no hashchange.
addEventListener("click", (event) => {
  if (!event.defaultPrevented && event.target.closest("a")?.getAttribute("href") === location.hash) followAddress();
});

showTable();
// With very many tags, only some have examples, and fewer have pictures.
const firstWith = (isWanted) => view.listed.find((tag) => examplesOfTags[tag.id].some(isWanted));
choose(firstWith((example) => example.video in report.pictures) ?? firstWith(() => true) ?? view.listed[0]);
revealRow();
if (byId("profile")) drawProfile();
followAddress();
