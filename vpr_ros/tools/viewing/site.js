// Draws the grid and the survey under the route. page.js follows it in the same script.

const FLAG_COLOURS = { "look-alike": "#a020c0", "no usable view": "#e08a00", changed: "#e0180a" };
const FLAG_PX = 7;
const DIRECTION_PX = 10;
const gridImage = Object.assign(new Image(), { onload: () => drawSoon() });

function drawGrid(width, height) {
  if (!data.grid || view.plan !== 0 || !gridImage.naturalWidth) return;
  const { x, y, yaw, resolution } = data.grid;
  pen.save();
  pen.translate(width / 2 + (x - view.x) * view.scaleX, height / 2 - (y - view.y) * view.scaleY);
  pen.rotate(-yaw);
  pen.scale(resolution * view.scaleX, resolution * view.scaleY);
  pen.imageSmoothingEnabled = resolution * view.scaleX < 1;
  pen.globalAlpha = 0.6;
  pen.drawImage(gridImage, 0, -gridImage.naturalHeight);
  pen.restore();
}

// Each kind has its own size, so that all of a place's show.
function drawFlags(inSight) {
  Object.entries(FLAG_COLOURS).forEach(([flag, style], number) => {
    pen.strokeStyle = style;
    pen.lineWidth = 2;
    pen.beginPath();
    for (const { px, py } of inSight.filter((keyframe) => keyframe.flags.includes(flag))) {
      const radius = FLAG_PX + 3 * number;
      pen.moveTo(px + radius, py);
      pen.arc(px, py, radius, 0, 2 * Math.PI);
    }
    pen.stroke();
  });
}

function drawDirections(inSight) {
  if (view.plan === GRAPH || inSight.length > MAX_DOTS) return;
  pen.strokeStyle = "#1c2530";
  pen.lineWidth = 1;
  pen.beginPath();
  for (const { px, py, heading } of inSight.filter((keyframe) => !keyframe.waypoint)) {
    pen.moveTo(px, py);
    pen.lineTo(px + DIRECTION_PX * Math.cos(heading), py - DIRECTION_PX * Math.sin(heading));
  }
  pen.stroke();
}

function showSurvey() {
  if (data.grid) gridImage.src = `data:image/png;base64,${data.grid.png}`;
  if (!data.survey.length) return;
  const rings = Object.entries(FLAG_COLOURS).map(([flag, style]) => {
    const name = element("b", ` ◯ ${flag}`);
    name.style.color = style;
    return name;
  });
  byId("survey").append(element("p", ...rings), ...data.survey.map((line) => element("p", line)));
}
