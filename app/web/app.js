const MAX_BYTES = 128e6;
const VARIANTS = 4;
const MIN_BOX = 0.02;

const $ = (id) => document.getElementById(id);
// `box` is in fractions of the first file, whose `size` in pixels the server gives.
const state = { files: [], size: null, box: null, request: 0, meshes: [] };

async function post(path, files, fields = {}) {
  const form = new FormData();
  const kind = $("kind").value;
  for (const file of files) form.append(kind === "image" ? "image" : "depth", file);
  if (kind === "relative" || kind === "disparity") form.append("depth_kind", kind);
  if (kind !== "image") form.append("focal_px", $("focal").value);
  for (const [name, value] of Object.entries(fields)) form.append(name, value);
  const response = await fetch(path, { method: "POST", body: form }).catch(() => {
    throw new Error("the server does not answer: start it again with `shapehd app`");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function showError(message) {
  $("error").textContent = message;
  $("error").hidden = !message;
}

async function reconstruct(variants = 1) {
  const request = ++state.request;
  const { box, size } = state;
  const pixels = box ? box.map((edge, at) => Math.round(edge * size[at % 2])).join() : "";
  showError("");
  $("status").textContent = "Working…";
  const fields = { box: pixels, frame: "asset", variants };
  const result = await post("preview", state.files, fields).catch((error) => error);
  if (request !== state.request) return;
  $("status").textContent = "";
  $("result").hidden = result instanceof Error;
  if (result instanceof Error) showError(result.message);
  else showResult(result);
}

function showResult({ meshes, pictures, confidence, is_doubtful, has_variants }) {
  state.meshes.forEach(URL.revokeObjectURL);
  state.meshes = meshes.map((mesh) => {
    const bytes = Uint8Array.from(atob(mesh), (character) => character.charCodeAt(0));
    return URL.createObjectURL(new Blob([bytes], { type: "model/gltf-binary" }));
  });
  const buttons = meshes.map((_, at) =>
    element("button", { type: "button", textContent: at + 1, ariaLabel: `Variant ${at + 1}`, onclick: () => showMesh(at) }),
  );
  $("variants").replaceChildren(...(meshes.length > 1 ? buttons : []));
  $("more").hidden = !has_variants || meshes.length > 1;
  $("confidence").textContent =
    `Confidence ${confidence.toFixed(2)}` + (is_doubtful ? ". That is low, so the shape may be wrong." : "");
  $("pictures").replaceChildren(
    ...Object.entries(pictures).map(([title, src]) =>
      element("figure", {}, element("img", { src, alt: "" }), element("figcaption", { textContent: title })),
    ),
  );
  showMesh(0);
  $("viewer").scrollIntoView({ block: "nearest" });
}

function showMesh(index) {
  const stem = state.files[0].name.replace(/\.[^.]*$/, "");
  $("viewer").setAttribute("src", state.meshes[index]);
  $("download").href = state.meshes[index];
  $("download").download = `${stem}${index ? `-v${index + 1}` : ""}.glb`;
  [...$("variants").children].forEach((button, at) => (button.ariaPressed = at === index));
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function open(files) {
  if (!files.length) return;
  state.files = files;
  state.request++;
  setBox(null);
  $("status").textContent = "";
  $("input").hidden = $("result").hidden = true;
  if (files.reduce((sum, file) => sum + file.size, 0) > MAX_BYTES) {
    return showError(`the files are past the limit of ${MAX_BYTES / 1e6} MB`);
  }
  if ($("kind").value === "image" && /\.(ply|exr|npy|npz|pfm)$/i.test(files[0].name)) $("kind").value = "depth";
  $("focal-field").hidden = $("kind").value === "image";
  reconstruct();
  // A point cloud has no picture, and the reconstruction reports a file that cannot be read.
  const shown = await post("picture", files.slice(0, 1)).catch(() => null);
  if (!shown || state.files !== files) return;
  state.size = [shown.width, shown.height];
  $("picture").src = shown.picture;
  $("input").hidden = false;
}

function setBox(box) {
  state.box = box;
  $("box").hidden = $("clear").hidden = !box;
  if (box) $("box").style.inset = [box[1], 1 - box[2], 1 - box[3], box[0]].map((edge) => `${100 * edge}%`).join(" ");
}

function position(event) {
  const { left, top, width, height } = $("picture").getBoundingClientRect();
  return [(event.clientX - left) / width, (event.clientY - top) / height].map((at) => Math.min(Math.max(at, 0), 1));
}

$("canvas").onpointerdown = (down) => {
  const [x, y] = position(down);
  const before = state.box;
  $("canvas").setPointerCapture(down.pointerId);
  $("canvas").onpointermove = (move) => {
    const [u, v] = position(move);
    setBox([Math.min(x, u), Math.min(y, v), Math.max(x, u), Math.max(y, v)]);
  };
  $("canvas").onlostpointercapture = () => {
    const { box } = state;
    $("canvas").onpointermove = null;
    if (box !== before && Math.min(box[2] - box[0], box[3] - box[1]) > MIN_BOX) reconstruct();
    else setBox(before);
  };
};

$("files").onchange = () => {
  open([...$("files").files]);
  $("files").value = "";
};
$("kind").onchange = () => {
  $("focal-field").hidden = $("kind").value === "image";
  open([...state.files]);
};
$("focal").onchange = () => state.files.length && reconstruct();
$("more").onclick = () => reconstruct(VARIANTS);
$("clear").onclick = () => {
  setBox(null);
  reconstruct();
};
$("viewer").addEventListener("error", () => showError("this browser cannot draw the shape, but you can download it"));
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  open([...event.dataTransfer.files]);
};
