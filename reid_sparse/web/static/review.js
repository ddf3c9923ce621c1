// Follows links and forms without a reload, presses buttons by key, and takes erased items off the page.
// The server draws every page, and the address holds all of its state.

import { play, stopPlaying } from "./player.js";
import { choosePhoto, pickPerson } from "./photo.js";
import { send, showFailure, showStatus } from "./requests.js";

const ERASURE_CHECK_MILLISECONDS = 1000;

let loading = null; // the AbortController of the page that is on its way
let isPosting = false;
let photoCrop = { name: "", url: "" }; // only in this page's memory

const app = () => document.getElementById("app");

/** Opens the page's question as a modal dialog, and shows the crop that is searched by. */
function prepare() {
  const question = app().querySelector("dialog[open]");
  if (question) {
    question.removeAttribute("open");
    question.showModal();
    question.oncancel = (event) => {
      const cancel = question.querySelector("#cancel");
      if (cancel) event.preventDefault();
      cancel?.click();
    };
  }
  const crop = document.getElementById("photo-crop");
  if (crop && photoCrop.name === app().dataset.photo) Object.assign(crop, { src: photoCrop.url, hidden: false });
}

/** Puts the focus back where it was, or else on what the new page is about. */
function restoreFocus(id) {
  const byId = (name) => document.getElementById(name);
  const selected = byId("selected");
  const isNewPage = id.endsWith("-page");
  const leadsElsewhere = isNewPage || id.startsWith("item-") || id === "choose-photo";
  const same = leadsElsewhere || byId(id)?.disabled ? null : byId(id);
  const target = same ?? selected ?? byId("results");
  target.focus({ preventScroll: true });
  if (app().querySelector(".notice.done")) scrollTo(0, 0);
  else if (isNewPage) byId("results").scrollIntoView();
  else if (target === selected) selected.parentElement.scrollIntoView({ block: "nearest" });
}

/** Loads a page in place of this one. With `replaces`, Back skips this one. */
async function load(url, { replaces = false, working = "Loading…", ...request } = {}) {
  if (isPosting) return;
  loading?.abort();
  const controller = new AbortController();
  const focusedId = document.activeElement.id;
  loading = controller;
  isPosting = request.method === "POST";
  for (const dialog of app().querySelectorAll("dialog[open]")) dialog.close();
  app().ariaBusy = "true";
  showStatus(working);
  try {
    const response = await send(url, { ...request, signal: controller.signal });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    stopPlaying();
    app().replaceWith(page.getElementById("app"));
    history[replaces ? "replaceState" : "pushState"](null, "", app().dataset.url);
    showFailure("");
    restoreFocus(focusedId);
    prepare();
  } catch (error) {
    if (!controller.signal.aborted) showFailure(error.message);
  }
  if (loading !== controller) return;
  loading = null;
  isPosting = false;
  app().ariaBusy = "false";
  showStatus("");
}

async function searchByPhoto(file) {
  try {
    const crop = await pickPerson(file);
    if (!crop) return;
    showStatus("Searching…");
    const { url } = await (await send("./photo", { method: "POST", body: crop })).json();
    URL.revokeObjectURL(photoCrop.url);
    photoCrop = { name: new URL(url, location).searchParams.get("photo"), url: URL.createObjectURL(crop) };
    await load(url, { working: "Searching…" });
  } catch (error) {
    showStatus("");
    showFailure(error.message);
  }
}

function zoomTo(lane, x) {
  const { left, width } = lane.getBoundingClientRect();
  const url = new URL(lane.dataset.zoom, location);
  url.searchParams.set("at", (x - left) / width);
  load(url);
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("a[href], button, [data-zoom]");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (target.dataset.zoom) zoomTo(target, event.clientX);
  else if (target.dataset.opens) document.getElementById(target.dataset.opens).showModal();
  else if (target.id === "play") play();
  else if (target.id === "choose-photo") choosePhoto(searchByPhoto);
  else if (target.href) {
    event.preventDefault();
    load(target.href, { replaces: "replaces" in target.dataset });
  }
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method === "dialog" || event.submitter?.formMethod === "dialog") return;
  event.preventDefault();
  const fields = new URLSearchParams(new FormData(form));
  if (form.method === "get") load(`./?${fields}`);
  else load(form.action, { method: "POST", body: fields, replaces: true, working: form.dataset.working });
});

// A key that is held down, or pressed before the next lead is shown, would judge somebody unseen.
document.addEventListener("keydown", (event) => {
  const isShortcut = event.metaKey || ((event.ctrlKey || event.altKey) && !event.getModifierState("AltGraph"));
  const isForOthers = event.target.closest("dialog") || (event.target.matches("video, select") && event.key.startsWith("Arrow"));
  if (isShortcut || isForOthers || event.repeat || loading) return;
  const button = app().querySelector(`[data-key~="${CSS.escape(event.key.toLowerCase())}"]`);
  if (!button) return;
  event.preventDefault();
  button.click();
});

document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  event.preventDefault();
  const [file] = event.dataTransfer.files;
  if (file) searchByPhoto(file);
});

window.addEventListener("popstate", () => load(location.href, { replaces: true }));
window.addEventListener("pagehide", () => app().replaceChildren()); // a browser may keep the page in memory for Back
window.addEventListener("pageshow", (event) => event.persisted && location.reload());

/** Takes off the page what a command or another window has erased. */
async function dropErasedItems() {
  const elements = [...app().querySelectorAll("[data-item]")];
  if (loading || !elements.length) return;
  const keys = new URLSearchParams(elements.map((element) => ["key", element.dataset.item]));
  const erasedKeys = await (await send(`./erased?${keys}`)).json();
  const erased = elements.filter((element) => element.isConnected && erasedKeys.includes(element.dataset.item));
  for (const element of erased) element.remove();
  if (erased.length && !loading) await load(location.href, { replaces: true });
}

async function watchForErasures() {
  await dropErasedItems().catch((error) => showFailure(error.message));
  setTimeout(watchForErasures, ERASURE_CHECK_MILLISECONDS);
}

prepare();
watchForErasures();
