// The store of report.html: decisions stay in localStorage, and previews come from scripts beside the page.

const MAX_NAME_WORD_COUNT = 6; // as in categories.py

const embeddedPreviews = new Map();
const pendingScriptLoads = new Map();
const undoStack = [];
const knownCategories = new Map([...GALLERY_CATEGORIES, ...listUsedCategories()].map((name) => [normalizeCategory(name), name]));
let pagePreviews; // by name, for each photo of the current page. Undefined while the embedded previews are read

// Previews

/**
 * Receive the {@link Preview} of the photo `name`, and keep it if it is embedded or on the current page.
 * Each line of a run's previews/STEM.js calls this function, so its name is part of the run format.
 */
function preview(name, photoPreview) {
  if (!pagePreviews) embeddedPreviews.set(name, photoPreview);
  else if (pagePreviews.has(name) && !embeddedPreviews.has(name)) pagePreviews.set(name, photoPreview);
}

// A page that is opened from a file cannot fetch other files, but it can run them as scripts.
function loadPreviewScript(stem) {
  if (!pendingScriptLoads.has(stem)) {
    const { promise, resolve, reject } = Promise.withResolvers();
    const script = appendHtml(document.head, "script", { src: `previews/${stem}.js`, onload: resolve });
    script.onerror = () => reject(new Error(`It is in previews/${stem}.js, which must be beside the report.`));
    const cleanUp = () => {
      script.remove();
      pendingScriptLoads.delete(stem);
    };
    pendingScriptLoads.set(stem, promise.finally(cleanUp));
  }
  return pendingScriptLoads.get(stem);
}

/** Show a notice at once, and not only on a later page, if the report was sent without its previews directory. */
async function checkPreviewDirectory() {
  const photo = photos.find(({ name }) => !embeddedPreviews.has(name));
  if (!photo) return;
  const isPresent = await loadPreviewScript(photo.previewStem).then(() => true, () => false);
  getElement("missing-previews").hidden = isPresent;
}

// A preview script may have been rewritten since this report was, or may belong to another run.
function hasCurrentPreview(photo) {
  const photoPreview = pagePreviews.get(photo.name);
  if (!photoPreview) return false;
  const sketchIds = splitPreview(photoPreview).map(({ pairs }) => pairs.map((pair) => pair.sketch_id));
  return JSON.stringify(sketchIds) === JSON.stringify(photo.objects.map((object) => object.sketchIds));
}

// localStorage. It spells `rejectedSketchIds` as `sketches`, and has the signature of the photo's objects under `of`.

// An ObjectReview is stored under an object's number, which refers to another object once the photo's objects change.
function getObjectSignature(photo) {
  return JSON.stringify(photo.objects.map(({ number, category }) => [number, category]));
}

function toStoredReview(photo, { rejected, checked, rejectedSketchIds, objects }) {
  return { rejected, checked, sketches: rejectedSketchIds, objects, of: getObjectSignature(photo) };
}

function fromStoredReview(photo, { rejected, checked, sketches, objects, of: signature }) {
  const review = { rejected, checked, rejectedSketchIds: sketches, objects };
  return signature === getObjectSignature(photo) ? review : { ...review, checked: false, objects: {} };
}

function readStoredReviews() {
  try {
    return new Map(JSON.parse(localStorage.getItem(STORAGE_KEY)));
  } catch {
    return new Map();
  }
}

function writeStoredReviews(reviews) {
  const storedReviews = readStoredReviews();
  for (const [name, review] of reviews) storedReviews.set(name, toStoredReview(photosByName.get(name), review));
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify([...storedReviews]));
  } catch {
    showError(new Error("This browser cannot store your decisions. Save them as files before you leave."));
  }
}

// The object keeps its sketches: it gets new ones when `sketchpair review` loads corrections.csv.
function applyCorrection(draft, photo, { object: objectNumber, category, box, currentBox }) {
  const object = photo.objects.find(({ number }) => number === objectNumber);
  const state = getObjectState(photo, object, draft);
  const correction = {
    category: category ? (knownCategories.get(normalizeCategory(category)) ?? category) : state.category,
    name: category ? undefined : state.name,
    box: box ?? state.correction?.box ?? currentBox,
    confident: true,
  };
  markChecked(draft, photo, [object]);
  Object.assign(ensureObjectReview(draft, object), { correction, accepted: false });
}

/** Return whether `label` can name an object, as `categories.is_object_name` does. */
function isObjectName(label) {
  return /\p{L}/u.test(label) && !/\p{Nd}/u.test(label) && label.trim().split(/\s+/).length <= MAX_NAME_WORD_COUNT;
}

/** @type {Store} */
const store = {
  savedSuffix: " (in this browser only)",

  loadReviews() {
    const reviews = [...readStoredReviews()]
      .filter(([name]) => photosByName.has(name))
      .map(([name, storedReview]) => [name, fromStoredReview(photosByName.get(name), storedReview)]);
    return { reviews, lastDescription: "" };
  },

  saveDecision(description, changes, corrections) {
    const drafts = new Map(changes);
    for (const correction of corrections) {
      const photo = photosByName.get(correction.photo);
      if (!drafts.has(photo.name)) drafts.set(photo.name, structuredClone(getReview(photo)));
      applyCorrection(drafts.get(photo.name), photo, correction);
    }
    const reviews = [...drafts];
    undoStack.push({ description, previousReviews: reviews.map(([name]) => [name, getReview(photosByName.get(name))]) });
    writeStoredReviews(reviews);
    return { reviews, lastDescription: description };
  },

  undoDecision() {
    const { previousReviews } = undoStack.pop();
    writeStoredReviews(previousReviews);
    return { reviews: previousReviews, lastDescription: undoStack.at(-1)?.description ?? "" };
  },

  // Any name may borrow sketches. `sketchpair review` applies the run's own rules when it loads the corrections.
  async prepareCorrections(corrections) {
    if (!GALLERY_CATEGORIES.length) return; // the run does not record the categories of a custom gallery
    for (const { category, location } of corrections) {
      if (category && !knownCategories.has(normalizeCategory(category)) && !isObjectName(category)) {
        const prefix = location ? `${location}: ` : "";
        throw new Error(`${prefix}The gallery has no category '${category}', and an id or a sentence cannot name an object.`);
      }
    }
  },

  setPagePhotos(pagePhotos) {
    pagePreviews = new Map(pagePhotos.map(({ name }) => [name, embeddedPreviews.get(name) ?? pagePreviews?.get(name)]));
  },

  async loadPreview(photo) {
    if (!hasCurrentPreview(photo)) {
      await loadPreviewScript(photo.previewStem);
      getElement("missing-previews").hidden = true;
    }
    if (!hasCurrentPreview(photo)) throw new Error(`It is not in previews/${photo.previewStem}.js. The run may have changed: reload.`);
    return pagePreviews.get(photo.name);
  },

  getLargePhotoUrl() {
    return null;
  },

  async listCategories() {
    return [...knownCategories.values()].sort();
  },
};

getElement("download-exclusions").onclick = downloadExclusions;
getElement("download-corrections").onclick = downloadCorrections;
// Another tab has saved a decision, which this tab's undo steps would overwrite.
addEventListener("storage", ({ key }) => {
  if (key !== STORAGE_KEY) return;
  undoStack.length = 0;
  applyUpdate(store.loadReviews());
});
