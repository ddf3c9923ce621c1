// Plays the selected sighting's clip. The server cuts it in parts, and the next is fetched while one plays.

import { send } from "./requests.js";

let playing = null; // the video element, and the AbortController of its requests

export function stopPlaying() {
  if (!playing) return;
  playing.requests.abort();
  playing.video.pause();
  URL.revokeObjectURL(playing.video.src);
  playing = null;
}

/** Starts the clip at the chosen part, or pauses it if it is playing. */
export async function play() {
  if (playing?.video.src) return playing.video.paused ? playing.video.play() : playing.video.pause();
  stopPlaying();
  const player = document.querySelector(".player");
  const note = document.getElementById("clip-note");
  const parts = document.getElementById("clip-part");
  const partCount = parts.length;
  const video = Object.assign(document.createElement("video"), { controls: true, muted: true, playsInline: true });
  const requests = new AbortController();
  playing = { video, requests };

  // It gives an error in place of the part, since one that is fetched early is not awaited until later.
  const fetchPart = (part) =>
    send(`${player.dataset.clip}?part=${part}`, { signal: requests.signal })
      .then((response) => response.blob())
      .catch((error) => error);

  async function playPart(part, request) {
    note.textContent = "Cutting the clip…";
    const content = await request;
    if (requests.signal.aborted) return;
    if (content instanceof Error) {
      note.textContent = `${content.message} Judge by the stills.`;
      return;
    }
    const next = part + 1 < partCount ? fetchPart(part + 1) : null;
    URL.revokeObjectURL(video.src);
    video.src = URL.createObjectURL(content);
    video.onended = () => next && playPart(part + 1, next);
    video.onerror = () => (note.textContent = "This browser cannot play H.264. Judge by the stills, or export the clip.");
    note.textContent = `${partCount > 1 ? `Part ${part + 1} of ${partCount}. ` : ""}Everybody else is hidden.`;
    parts.selectedIndex = part;
    player.replaceChildren(video);
    video.play().catch(() => {}); // it was stopped meanwhile, or `onerror` says why
  }

  await playPart(parts.selectedIndex, fetchPart(parts.selectedIndex));
}

document.addEventListener("change", (event) => {
  if (event.target.id !== "clip-part") return;
  stopPlaying();
  play();
});
