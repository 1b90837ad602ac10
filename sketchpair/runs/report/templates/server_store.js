// The store of `sketchpair review`: the server saves each decision in the run. reviewing/app.py has the routes.

const HTTP_CONFLICT = 409;
let lastStep = INITIAL_UPDATE.lastStep; // the server refuses a decision if another tab has saved a later step

/** Return the relative URL of an API `path`, with the `query` parameters and the run's version. */
function buildApiUrl(path, query = {}) {
  return `${path}?${new URLSearchParams({ ...query, version: RUN_VERSION })}`;
}

async function fetchJson(url, options) {
  const response = await fetch(url, options).catch(() => null);
  if (!response) throw new Error("The server does not respond. Is sketchpair review still running?");
  if (response.ok) return response.json();
  const hasMessage = response.headers.get("Content-Type")?.startsWith("text/plain");
  const message = hasMessage ? await response.text() : "The server failed: see its terminal.";
  throw response.status === HTTP_CONFLICT ? new StaleVersionError(message) : new Error(message);
}

/** Post `body` as JSON to an API `path`, and return the parsed response. An error has the server's message. */
function postJson(path, body = {}) {
  return fetchJson(buildApiUrl(path), { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
}

async function postStep(path, body) {
  const update = await postJson(path, { ...body, lastStep });
  lastStep = update.lastStep;
  return update;
}

/** @type {Store} */
const store = {
  savedSuffix: "",

  loadReviews() {
    return INITIAL_UPDATE;
  },

  saveDecision(description, changes, corrections) {
    return postStep("decisions", { description, changes, corrections });
  },

  undoDecision() {
    return postStep("undo");
  },

  // Matching is slow, so it runs outside the save queue, where other decisions would wait for it.
  async prepareCorrections(corrections, onProgress) {
    await postJson("corrections/validate", { corrections });
    for (const [photoName, photoCorrections] of Map.groupBy(corrections, (correction) => correction.photo)) {
      onProgress?.(photoName);
      await postJson("corrections/prepare", { corrections: photoCorrections });
    }
  },

  setPagePhotos() {},

  loadPreview(photo) {
    return fetchJson(buildApiUrl("preview", { photo: photo.name }));
  },

  getLargePhotoUrl(photo) {
    return buildApiUrl("photo/large", { photo: photo.name });
  },

  listCategories() {
    return fetchJson(buildApiUrl("categories"));
  },
};
