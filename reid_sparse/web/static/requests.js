// Requests to the server, and what the page says while one runs or after one has failed.

const NO_SERVER = "The server does not answer. Start it again, and open the address that it prints.";
const UNEXPECTED = "The server has failed. Its terminal says why. Reload this page to go on.";

const status = document.getElementById("status");
const failure = document.getElementById("failure");
failure.querySelector("button").onclick = () => showFailure("");

/** Shows a message until it is dismissed. An empty one takes it away. */
export function showFailure(message) {
  failure.firstChild.textContent = message;
  failure.hidden = !message;
}

/** Says what is being done. An empty message says that nothing is. */
export function showStatus(message) {
  status.textContent = message;
}

/** Returns the response to a request, or throws an error whose message says what to do. */
export async function send(url, options = {}) {
  const response = await fetch(url, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error(NO_SERVER);
  });
  const isPlainText = response.headers.get("Content-Type")?.startsWith("text/plain");
  if (!response.ok && isPlainText) throw new Error(await response.text());
  if (response.status > 400) throw new Error(UNEXPECTED);
  return response;
}
