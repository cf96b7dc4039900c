// Draws the route on the page's canvas. page.js follows it in the same script.
"use strict";

const MARGIN_PX = 40;
const LINE_PX = 14; // the room that a line of text needs
const REACH_PX = 12; // how near a click must come
const MIN_STEP_PX = 3; // A line of shorter steps looks the same, and is slow to draw.
const MAX_DOTS = 3000; // More keyframes in sight would merge into their line.
const MAX_ARCS = 3000; // More closures in sight would hide each other, and slow the drawing.

function isShown(keyframe) {
  const isOnPlan = view.plan === GRAPH || keyframe.plan === view.plan;
  return isOnPlan && (!view.zone || keyframe.zone === view.zone);
}

function position(keyframe) {
  return view.plan === GRAPH ? [keyframe.travel, -keyframe.lane] : [keyframe.x, keyframe.y];
}

function fit(chosen = keyframes.filter(isShown)) {
  const points = chosen.length ? chosen.map(position) : [[0, 0]];
  const [xs, ys] = [0, 1].map((axis) => Float64Array.from(points, (point) => point[axis]).sort());
  const lanesOfRoom = view.plan === GRAPH ? 1 : 0; // for the arcs above the first lane
  view.x = (xs[0] + xs.at(-1)) / 2;
  view.y = (ys[0] + ys.at(-1) + lanesOfRoom / 2) / 2;
  view.scaleX = (canvas.clientWidth - 2 * MARGIN_PX) / Math.max(xs.at(-1) - xs[0], 1);
  const height = ys.at(-1) - ys[0] + lanesOfRoom;
  view.scaleY = (canvas.clientHeight - 2 * MARGIN_PX) / Math.max(height, 1);
  if (view.plan !== GRAPH) view.scaleX = view.scaleY = Math.min(view.scaleX, view.scaleY);
  draw();
}

function drawSoon() {
  if (!view.isStale) requestAnimationFrame(draw);
  view.isStale = true;
}

function draw() {
  view.isStale = false;
  const width = canvas.clientWidth;
  const height = canvas.clientHeight;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "13px system-ui, sans-serif";

  for (const keyframe of keyframes) {
    const [x, y] = position(keyframe);
    keyframe.shown = isShown(keyframe);
    keyframe.px = width / 2 + (x - view.x) * view.scaleX;
    keyframe.py = height / 2 - (y - view.y) * view.scaleY;
    const isWithin = keyframe.px >= 0 && keyframe.px <= width;
    keyframe.inSight = keyframe.shown && isWithin && keyframe.py >= 0 && keyframe.py <= height;
  }
  const inSight = closures.filter((closure) => {
    const { query, match } = closure;
    const isWanted = query.shown && match.shown && (standsOut(query) || standsOut(match));
    return isWanted && (query.inSight || match.inSight);
  });
  view.drawn = byId("links").checked ? mostTelling(inSight) : [];

  drawGrid(width, height);
  const visible = keyframes.filter((keyframe) => keyframe.inSight);
  drawFlags(visible);
  drawDirections(visible);
  const stroke = (chosen, style) => chosen.forEach((closure) => drawClosure(closure, style, 1));
  stroke(view.drawn.filter((closure) => !isDoubtful(closure)), "#50596966");
  stroke(view.drawn.filter(isDoubtful), "#e0180a");
  drawRoute();
  if (view.chosen) drawChosen(view.chosen);
  drawLabels();
  if (view.plan !== GRAPH) drawScale(height);
  showLegend(inSight.length);
}

// The most doubtful, and the longest: a false closure often stands out by its length alone.
function mostTelling(ranked) {
  if (ranked.length <= MAX_ARCS) return ranked;
  const rest = ranked.slice(MAX_ARCS / 2).map((closure) => {
    const { query, match } = closure;
    return { closure, length: Math.hypot(query.px - match.px, query.py - match.py) };
  });
  const longest = rest.sort((a, b) => b.length - a.length).slice(0, MAX_ARCS / 2);
  return [...ranked.slice(0, MAX_ARCS / 2), ...longest.map((each) => each.closure)];
}

// The control point of a closure's curve. Only within a lane of the graph is it off the line.
function bend(query, match) {
  const isInLane = view.plan === GRAPH && query.lane === match.lane;
  const rise = isInLane ? Math.min(Math.abs(query.px - match.px) / 2, view.scaleY) : 0;
  return [(query.px + match.px) / 2, (query.py + match.py) / 2 - rise];
}

function drawClosure(closure, style, width) {
  const { query, match } = closure;
  pen.strokeStyle = style;
  pen.lineWidth = width;
  pen.beginPath();
  pen.moveTo(query.px, query.py);
  pen.quadraticCurveTo(...bend(query, match), match.px, match.py);
  pen.stroke();
}

function drawRoute() {
  const hasDots = keyframes.filter((keyframe) => keyframe.inSight).length <= MAX_DOTS;
  const run = view.plan === GRAPH ? "lane" : "stretch";
  let last = null;
  pen.lineWidth = 1;
  pen.beginPath();
  for (const keyframe of keyframes) {
    const isJoined = keyframe.shown && last !== null && last[run] === keyframe[run];
    if (isJoined && !hasDots) {
      const stepPx = Math.abs(keyframe.px - last.px) + Math.abs(keyframe.py - last.py);
      if (stepPx < MIN_STEP_PX) continue;
    }
    if (isJoined) pen.lineTo(keyframe.px, keyframe.py);
    if (keyframe.shown && !isJoined) {
      pen.stroke();
      pen.beginPath();
      pen.moveTo(keyframe.px, keyframe.py);
      pen.strokeStyle = pen.fillStyle = colour(keyframe.session);
      pen.globalAlpha = standsOut(keyframe) ? 1 : 0.12;
      if (view.plan === GRAPH && view.scaleY >= LINE_PX) {
        pen.fillText(keyframe.session, 4, keyframe.py - 4);
      }
    }
    if (keyframe.inSight && (hasDots || !isJoined)) {
      pen.fillRect(keyframe.px - 2, keyframe.py - 2, 4, 4);
    }
    last = keyframe.shown ? keyframe : null;
  }
  pen.stroke();
  pen.globalAlpha = 1;
}

function drawChosen(closure) {
  const ends = [closure.query, closure.match].filter((end) => end.shown);
  if (ends.length === 2) drawClosure(closure, "#000", 3);
  pen.strokeStyle = "#000";
  pen.lineWidth = 2;
  for (const end of ends) pen.strokeRect(end.px - 6, end.py - 6, 12, 12);
}

function drawLabels() {
  const taken = new Set(); // cells of about a name's size, so that few names overlap
  pen.fillStyle = "#000";
  pen.strokeStyle = "#fff";
  pen.lineWidth = 3;
  for (const [id, name] of Object.entries(data.labels)) {
    const { px, py, inSight } = keyframeOf.get(Number(id));
    const cell = [Math.round(px / 100), Math.round(py / 20)].join();
    if (!inSight || taken.has(cell)) continue;
    taken.add(cell);
    pen.fillRect(px - 3, py - 3, 6, 6);
    pen.strokeText(name, px + 6, py - 6);
    pen.fillText(name, px + 6, py - 6);
  }
}

function drawScale(height) {
  const metres = 10 ** Math.floor(Math.log10(200 / view.scaleX));
  pen.fillStyle = "#000";
  pen.fillRect(12, height - 12, metres * view.scaleX, 2);
  pen.fillText(`${Number(metres.toPrecision(1))} m`, 12, height - 18);
}

function showLegend(inSightCount) {
  let text = "Each camera of each session is a numbered row, and travel runs to the right.";
  if (view.plan !== GRAPH) {
    const [right, top] = data.plans[view.plan].axes;
    text = right ? `From above: ${right} runs to the right, and ${top} to the top.`
      : "From above, onto the plane of the route, which lies aslant in its frame.";
  }
  text += ` Closures are grey, or red below a probability of ${DOUBTFUL_BELOW}`;
  text += " or if they bend the route. A tick shows which way a camera looked.";
  if (view.drawn.length && view.drawn.length < inSightCount) {
    text += ` Of ${inSightCount} in sight, the ${MAX_ARCS} most doubtful or longest are drawn.`;
  }
  byId("legend").textContent = text;
}

function nearest(items, distance) {
  const near = items.filter((item) => distance(item) <= REACH_PX);
  return near.sort((a, b) => distance(a) - distance(b))[0];
}

function distanceToClosure(closure, x, y) {
  const { query, match } = closure;
  const [, bendY] = bend(query, match);
  const dx = match.px - query.px;
  const dy = match.py - query.py;
  const along = ((x - query.px) * dx + (y - query.py) * dy) / (dx * dx + dy * dy || 1);
  const t = Math.min(Math.max(along, 0), 1);
  const curveY = (1 - t) ** 2 * query.py + 2 * t * (1 - t) * bendY + t ** 2 * match.py;
  return Math.hypot(query.px + t * dx - x, curveY - y);
}

function pick(x, y) {
  const inSight = keyframes.filter((each) => each.inSight);
  const keyframe = nearest(inSight, (each) => Math.hypot(each.px - x, each.py - y));
  const axes = data.plans[view.plan]?.axes ?? [];
  if (keyframe) {
    const place = axes.map((axis, at) => `, ${axis} = ${position(keyframe)[at]} m`).join("");
    byId("pointer").textContent = `Clicked: ${describe(keyframe)}${place}`;
  }
  choose(nearest(view.drawn, (closure) => distanceToClosure(closure, x, y)));
}

function choose(closure) {
  view.chosen = closure;
  byId("chosen").replaceChildren(...(closure ? [card(closure)] : []));
  draw();
}

// Shows some keyframes with their surroundings, on their plan if they share one.
function goTo(chosen) {
  const { plan } = chosen[0];
  const isShared = plan !== null && chosen.every((keyframe) => keyframe.plan === plan);
  byId("plan").value = view.plan = isShared ? plan : GRAPH;
  byId("zone").value = view.zone = 0;
  fit(chosen);
  const pixelsAMetre = 40; // A room then fills the canvas.
  view.scaleX = Math.min(view.scaleX, pixelsAMetre);
  if (isShared) view.scaleY = view.scaleX;
  draw();
  canvas.scrollIntoView();
}

function listenToCanvas() {
  let draggedPx = 0;
  canvas.onpointerdown = () => (draggedPx = 0);
  canvas.onpointermove = (event) => {
    if (!event.buttons) return;
    draggedPx += Math.hypot(event.movementX, event.movementY);
    view.x -= event.movementX / view.scaleX;
    view.y += event.movementY / view.scaleY;
    drawSoon();
  };
  canvas.onclick = (event) => {
    if (draggedPx < REACH_PX / 2) pick(event.offsetX, event.offsetY);
  };
  canvas.onwheel = (event) => {
    event.preventDefault();
    const factor = 1.25 ** -Math.sign(event.deltaY);
    view.x += (event.offsetX - canvas.clientWidth / 2) / view.scaleX * (1 - 1 / factor);
    view.y -= (event.offsetY - canvas.clientHeight / 2) / view.scaleY * (1 - 1 / factor);
    view.scaleX *= factor;
    view.scaleY *= factor;
    drawSoon();
  };
}
