// Learning curves, and what the pooling learned.

const { training } = report;
const stepAxis = () => axisOver([0, ...training.steps], "step", { isWhole: true });
const course = (values) => training.steps.map((step, at) => [step, values[at]]).filter(([, value]) => value !== null);
const lineOf = (points, x, y) => pathOf([points[0], ...points].map(([step, value]) => [x(step), y(value)]));

function drawLearningCurve(box, values, floor, reasonForNone) {
  const points = course(values);
  if (!points.length) return drawNothing(box, reasonForNone);
  const [xAxis, yAxis] = [stepAxis(), axisOver([...floor, ...points.map(([, value]) => value)], "")];
  const kept = training.chosenStep;
  const isLate = kept > xAxis.high / 2;
  drawChart(box, xAxis, yAxis, (x, y) => [
    svg("line", { class: "threshold", x1: x(kept), x2: x(kept), y1: y(yAxis.low), y2: y(yAxis.high) }),
    svg("text", { class: isLate ? "end" : "start", x: x(kept) + (isLate ? -6 : 6), y: (y(yAxis.low) + y(yAxis.high)) / 2 }, "kept"),
    svg("path", { class: "line", d: lineOf(points, x, y) }),
    points.map(([step, value]) =>
      svg("circle", { class: "dot", cx: x(step), cy: y(value), r: points.length > 40 ? 1.5 : 3 },
        tooltip(`step ${grouped(step)}: ${fixed(value)}`))),
  ]);
}

function drawParameterCourses(chosen) {
  const courses = Object.entries(training.r);
  if (!courses.length) return drawNothing(byId("r-course"), "No history was recorded.");
  const yAxis = axisOver([0, ...courses.flatMap(([, values]) => values)], report.parameter);
  const tagLine = ([id, values], kind, x, y) =>
    svg("a", { href: `#tag-${id}`, tabindex: -1 },
      svg("path", { class: kind, d: lineOf(course(values), x, y) }), tooltip(tags[id].name));
  drawChart(byId("r-course"), stepAxis(), yAxis, (x, y) => [
    courses.map((each) => tagLine(each, courses.length > 30 ? "thread faint" : "thread", x, y)),
    svg("path", { class: "line median", d: lineOf(course(training.medianR), x, y) }, tooltip("median")),
    chosen.id in training.r && [
      tagLine([chosen.id, training.r[chosen.id]], "line chosen", x, y),
      svg("text", { class: "start chosen", x: x(0) + 8, y: y(yAxis.high) + 16 }, chosen.name),
    ],
  ]);
}

// Up to three bands of the number of positives, with about as many tags in each.
function positiveBands(measured) {
  const counts = measured.map((tag) => tag.trained).sort((a, b) => a - b);
  const tops = [...new Set([1, 2, 3].map((third) => counts[Math.ceil((third * counts.length) / 3) - 1]))];
  return tops.map((high, at) => ({ low: counts.find((count) => !at || count > tops[at - 1]), high }));
}

function drawParameterAgainstSpread() {
  const box = byId("r-nu");
  const measured = tags.filter((tag) => tag.nu !== null && tag.r !== null);
  if (!measured.length) return drawNothing(box, "ν needs a cache of the training videos' features.");
  const bands = positiveBands(measured);
  const smallest = measured.length > 1000 ? 1.5 : measured.length > 40 ? 2.5 : 4.5;
  const mark = (band, cx, cy) => svg("circle", { class: `band-${band}`, cx, cy, r: smallest * (1 + 0.4 * band) });
  box.after(html("ul", { class: "legend note" }, html("li", {}, "Positive training videos:"),
    bands.map(({ low, high }, band) =>
      html("li", {}, svg("svg", { width: 18, height: 18 }, mark(band, 9, 9)),
        low === high ? grouped(low) : `${grouped(low)} to ${grouped(high)}`))));
  const xAxis = axisOver(measured.map((tag) => tag.nu), "spread ν");
  drawChart(box, xAxis, axisOver(measured.map((tag) => tag.r), report.parameter), (x, y) =>
    measured.map((tag) =>
      svg("a", { href: `#tag-${tag.id}`, tabindex: -1 },
        mark(bands.findIndex(({ high }) => tag.trained <= high), x(tag.nu), y(tag.r)),
        tooltip(`${tag.name}: ${report.parameter} ${fixed(tag.r, 1)}, ν ${fixed(tag.nu)}, ${counted(tag.trained, "positive")}`))));
}

drawLearningCurve(byId("val-map"), training.valMap, [], "No validation history was recorded.");
drawLearningCurve(byId("loss"), training.loss, [0], "No history was recorded.");
if (report.parameter) drawParameterAgainstSpread();
