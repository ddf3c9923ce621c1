// Lets the user put a box around one person in a photo. Only what is in the box leaves the browser.

const MAX_SHOWN_PIXELS = 1200; // along the longer side
const MAX_CROP_PIXELS = 512; // likewise
const MIN_SIDE = 0.01; // boxes are in shares of the photo's width and height
const KEY_STEP = 0.02;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const dialog = document.getElementById("picker");
const canvas = dialog.querySelector("canvas");
const input = document.getElementById("photo-file");

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** Asks for a file, and hands it to `onChosen`. */
export function choosePhoto(onChosen) {
  input.onchange = () => {
    const [file] = input.files;
    input.value = "";
    if (file) onChosen(file);
  };
  input.click();
}

async function decode(file) {
  const maxBytes = Number(dialog.dataset.maxBytes);
  if (file.size > maxBytes) throw new Error(`A photo may have up to ${maxBytes / 1e6} MB. Save a smaller copy.`);
  return createImageBitmap(file).catch(() => {
    throw new Error(`This browser cannot read ${file.name} as a picture. Save it as JPEG or PNG.`);
  });
}

function withinPhoto({ x, y, width, height }) {
  const size = { width: clamp(width, MIN_SIDE, 1), height: clamp(height, MIN_SIDE, 1) };
  return { x: clamp(x, 0, 1 - size.width), y: clamp(y, 0, 1 - size.height), ...size };
}

/** Returns all of a photo that has a person's shape, and else a box of that shape in its middle. */
function firstBox(photo) {
  if (photo.width <= 0.55 * photo.height) return { x: 0, y: 0, width: 1, height: 1 };
  const width = (0.2 * photo.height) / photo.width;
  return withinPhoto({ x: 0.5 - width / 2, y: 0.25, width, height: 0.5 });
}

const inPixels = (box, { width, height }) => [box.x * width, box.y * height, box.width * width, box.height * height];

function draw(photo, box) {
  const context = canvas.getContext("2d");
  context.drawImage(photo, 0, 0, canvas.width, canvas.height);
  context.fillStyle = "rgb(0 0 0 / 45%)";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(photo, ...inPixels(box, photo), ...inPixels(box, canvas));
  Object.assign(context, { strokeStyle: "#ffd400", lineWidth: 5 });
  context.strokeRect(...inPixels(box, canvas));
}

function cutOut(photo, box) {
  const [left, top, width, height] = inPixels(box, photo).map(Math.round);
  const scale = Math.min(1, MAX_CROP_PIXELS / Math.max(width, height));
  const crop = new OffscreenCanvas(Math.ceil(width * scale) || 1, Math.ceil(height * scale) || 1);
  const context = Object.assign(crop.getContext("2d"), { imageSmoothingQuality: "high" });
  context.drawImage(photo, left, top, width, height, 0, 0, crop.width, crop.height);
  return crop.convertToBlob();
}

function pointOf(event) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  return { x: clamp((event.clientX - left) / width, 0, 1), y: clamp((event.clientY - top) / height, 0, 1) };
}

/** Shows the photo, and returns a PNG of the box that the user picks, or null if they cancel. */
export async function pickPerson(file) {
  if (dialog.open) return null;
  const photo = await decode(file);
  const scale = MAX_SHOWN_PIXELS / Math.max(photo.width, photo.height);
  canvas.width = Math.ceil(photo.width * scale);
  canvas.height = Math.ceil(photo.height * scale);
  let box;
  let anchor = null; // where a drag began
  const setBox = (wanted) => {
    box = withinPhoto(wanted);
    draw(photo, box);
  };
  setBox(firstBox(photo));

  canvas.onpointerdown = (event) => {
    anchor = pointOf(event);
    canvas.setPointerCapture(event.pointerId);
    setBox({ ...box, x: anchor.x - box.width / 2, y: anchor.y - box.height / 2 });
  };
  canvas.onpointermove = (event) => {
    if (!anchor) return;
    const { x, y } = pointOf(event);
    const size = { width: Math.abs(x - anchor.x), height: Math.abs(y - anchor.y) };
    if (size.height > MIN_SIDE) setBox({ x: Math.min(x, anchor.x), y: Math.min(y, anchor.y), ...size });
  };
  canvas.onlostpointercapture = () => (anchor = null);
  canvas.onkeydown = (event) => {
    if (event.key === "Enter") {
      event.preventDefault();
      dialog.close("search");
    }
    if (!ARROWS[event.key]) return;
    event.preventDefault();
    const [right, down] = ARROWS[event.key].map((sign) => sign * KEY_STEP);
    if (event.shiftKey) setBox({ ...box, width: box.width + right, height: box.height + down });
    else setBox({ ...box, x: box.x + right, y: box.y + down });
  };

  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => (dialog.onclose = resolve));
  const crop = dialog.returnValue === "search" ? await cutOut(photo, box) : null;
  photo.close();
  canvas.width = 0;
  return crop;
}
