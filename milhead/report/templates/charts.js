// The page's data, and small tools for elements and charts. The scripts are joined into one module.
// Names only ever become text nodes or titles, never markup.

const report = JSON.parse(document.getElementById("data").textContent);
const tags = report.tags.map((tag, id) => ({ ...tag, id }));
const byId = (id) => document.getElementById(id);

const fixed = (value, digits = 3) => (value === null ? "–" : value.toFixed(digits));
const grouped = (value) => value.toLocaleString("en", { maximumFractionDigits: 4 });
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}
const html = (name, attributes = {}, ...children) =>
  filled(document.createElement(name), attributes, children);
const svg = (name, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);
const tooltip = (text) => svg("title", {}, text);
const tagLink = (id) => html("a", { href: `#tag-${id}`, dir: "auto" }, tags[id].name);
const joined = (items) => items.map((item, at) => [at ? ", " : "", item]);
const pathOf = (points) => `M${points.map(([x, y]) => `${x.toFixed(1)},${y.toFixed(1)}`).join("L")}`;

// An axis over these values, widened to round ticks.
function axisOver(values, label, { isWhole = false } = {}) {
  let low = values.reduce((a, b) => Math.min(a, b));
  let high = values.reduce((a, b) => Math.max(a, b));
  if (high - low < 1e-3) [low, high] = [Math.max(low - 0.05, 0), high + 0.05];
  const power = 10 ** Math.floor(Math.log10((high - low) / 6));
  const fitting = [1, 2, 5, 10].map((each) => each * power).find((s) => (high - low) / s <= 6.001);
  const step = isWhole ? Math.max(fitting, 1) : fitting;
  const [first, last] = [Math.floor(low / step + 1e-9), Math.ceil(high / step - 1e-9)];
  const ticks = Array.from({ length: last - first + 1 }, (_, at) => (first + at) * step);
  return { low: first * step, high: last * step, ticks, label };
}

// Each chart's latest drawing, which is redone at the new width so that its text keeps its size.
const drawings = new Map();
const widthWatcher = new ResizeObserver((changes) =>
  requestAnimationFrame(() => changes.forEach(({ target }) => drawings.get(target)?.())),
);

// `marks(x, y)` gives the elements, where x and y turn values into pixels.
function drawChart(box, xAxis, yAxis, marks) {
  const draw = () => {
    const [width, height] = [box.clientWidth, box.clientHeight];
    const [left, right, top, bottom] = [yAxis.label ? 54 : 40, width - 22, 10, height - 38];
    const x = (value) => left + ((value - xAxis.low) / (xAxis.high - xAxis.low)) * (right - left);
    const y = (value) => bottom - ((value - yAxis.low) / (yAxis.high - yAxis.low)) * (bottom - top);
    const axes = svg("g", { class: "axes" },
      yAxis.ticks.map((tick) => [
        svg("line", { x1: left, x2: right, y1: y(tick), y2: y(tick) }),
        svg("text", { x: left - 7, y: y(tick) + 4, class: "end" }, grouped(tick)),
      ]),
      xAxis.ticks.map((tick) => svg("text", { x: x(tick), y: bottom + 17 }, grouped(tick))),
      svg("text", { x: (left + right) / 2, y: height - 3 }, xAxis.label),
      svg("text", { transform: `translate(11,${(top + bottom) / 2}) rotate(-90)` }, yAxis.label),
    );
    box.replaceChildren(svg("svg", { width, height }, axes, marks(x, y)));
  };
  drawings.set(box, draw);
  widthWatcher.observe(box);
  draw();
}

function drawNothing(box, reason) {
  drawings.delete(box);
  box.replaceChildren(html("p", { class: "empty" }, reason));
}
