// Fills in the page of page.py. The map's text goes only into text nodes and onto the canvas.

const CARDS_A_PAGE = 20;
const DOUBTFUL_BELOW = 0.999;
const GOLDEN_ANGLE = 137.5; // in degrees of hue, so that neighbouring sessions differ most

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const keyframes = records(data.keyframes);
const keyframeOf = new Map(keyframes.map((keyframe) => [keyframe.id, keyframe]));
const closures = records(data.closures);
for (const closure of closures) {
  closure.query = keyframeOf.get(closure.query);
  closure.match = keyframeOf.get(closure.match);
}
const GRAPH = data.plans.length; // It follows the plans in the list of views.
const canvas = byId("route");
const pen = canvas.getContext("2d");
const ALL = -1; // sessions
const view = { plan: 0, session: ALL, zone: 0, x: 0, y: 0, scaleX: 1, scaleY: 1, chosen: null };

function records({ columns, rows }) {
  return rows.map((row) => Object.fromEntries(columns.map((name, at) => [name, row[at]])));
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function button(text, action) {
  return Object.assign(element("button", text), { onclick: action });
}

const colour = (session) => `hsl(${(210 + session * GOLDEN_ANGLE) % 360}, 70%, 42%)`;
const standsOut = (keyframe) => view.session === ALL || keyframe.session === view.session;
const bending = new Set(data.bending);
const isDoubtful = ({ id, probability }) =>
  bending.has(id) || (probability !== null && probability < DOUBTFUL_BELOW);

function describe(keyframe) {
  const parts = [`keyframe ${keyframe.id}`, `session ${keyframe.session}`, `${keyframe.seconds} s`];
  if (keyframe.zone) parts.push(`zone ${data.zones[keyframe.zone]}`);
  if (data.labels[keyframe.id]) parts.push(`label ${data.labels[keyframe.id]}`);
  return [...parts, ...keyframe.flags].join(", ");
}

// The closures

function figure(keyframe, closure) {
  const jpeg = data.pictures[keyframe.id];
  let picture = element("div", `Left out. To see it: --images-from ${closure.rank}`);
  if (jpeg) {
    picture = Object.assign(new Image(), { src: `data:image/jpeg;base64,${jpeg}`, alt: "" });
  } else if (keyframe.waypoint) {
    picture = element("div", "A waypoint: the map keeps no image of it");
  } else if (jpeg === "") {
    picture = element("div", "The map has no image of this keyframe");
  }
  return element("figure", picture, element("figcaption", describe(keyframe)));
}

function card(closure) {
  const { query, match } = closure;
  const probability = closure.probability === null ? "unknown" : closure.probability.toFixed(6);
  const facts = [`rank ${closure.rank}`, `${closure.inliers} inliers`, `pose ${closure.kind}`];
  if (query.plan !== null && query.plan === match.plan) {
    facts.push(`${Math.hypot(query.x - match.x, query.y - match.y).toFixed(1)} m apart`);
  }
  const show = button("Show", () => {
    choose(closure);
    goTo([query, match]);
  });
  const name = element("b", `Closure ${closure.id}, probability ${probability}`);
  const header = element("header", name, " ", show, element("br"), facts.join(", "));
  return element("article", header, figure(query, closure), figure(match, closure));
}

function showPage(wanted) {
  const count = Math.max(1, Math.ceil(closures.length / CARDS_A_PAGE));
  const page = Math.min(Math.max(Math.round(wanted) || 1, 1), count);
  const listed = closures.slice((page - 1) * CARDS_A_PAGE, page * CARDS_A_PAGE);
  byId("closures").replaceChildren(...(listed.length ? listed.map(card) : ["None."]));
  byId("page").value = page;
  byId("pages").textContent = `of ${count}`;
  byId("previous").disabled = page === 1;
  byId("next").disabled = page === count;
}

function find(id) {
  if (id === "") return showPage(byId("page").value);
  const found = closures.find((closure) => closure.id === Number(id));
  byId("closures").replaceChildren(found ? card(found) : `This page has no closure ${id}.`);
}

// The page

function fillIn() {
  document.title = byId("title").textContent = data.title;
  byId("totals").textContent = data.totals;
  for (const note of data.notes) byId("notes").append(element("li", `${note}.`));
  for (const cells of data.sessions) {
    const row = element("tr", ...cells.map((cell) => element("td", cell)));
    row.firstChild.style.borderLeft = `14px solid ${colour(cells[0])}`;
    byId("sessions").append(row);
  }

  const places = new Map();
  for (const [id, name] of Object.entries(data.labels)) {
    places.set(name, [...(places.get(name) ?? []), keyframeOf.get(Number(id))]);
  }
  for (const [name, named] of places) byId("labels").append(button(name, () => goTo(named)));

  const views = [...data.plans.map((plan) => plan.name), "Graph of all sessions"];
  views.forEach((name, number) => byId("plan").add(new Option(name, number)));
  byId("session").add(new Option("All sessions", ALL));
  data.sessions.forEach(([number]) => byId("session").add(new Option(`Session ${number}`, number)));
  data.zones.forEach((name, number) => byId("zone").add(new Option(name || "All zones", number)));
  byId("zone").hidden = data.zones.length === 1;
}

function listen() {
  for (const name of ["plan", "zone"]) {
    byId(name).onchange = () => {
      view[name] = Number(byId(name).value);
      fit();
    };
  }
  byId("session").onchange = () => {
    view.session = Number(byId("session").value);
    drawSoon();
  };
  byId("links").onchange = drawSoon;
  byId("fit").onclick = () => fit();
  byId("previous").onclick = () => showPage(Number(byId("page").value) - 1);
  byId("next").onclick = () => showPage(Number(byId("page").value) + 1);
  byId("page").onchange = () => showPage(byId("page").value);
  byId("find").oninput = () => find(byId("find").value);
  window.onresize = drawSoon;
  listenToCanvas();
}

fillIn();
showSurvey();
listen();
const firstPictured = closures.findIndex(({ rank }) => rank === data.imagesFrom);
showPage(Math.floor(firstPictured / CARDS_A_PAGE) + 1);
fit();
