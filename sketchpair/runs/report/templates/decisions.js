// The photos, their reviews, and the decisions that change a review.
// The page shows a decision only after the store has saved it.

/**
 * @typedef {object} Photo
 * @property {string} name
 * @property {string} previewStem - Its preview is in previews/STEM.js.
 * @property {number} index - In `photos`.
 * @property {PhotoObject[]} objects
 *
 * @typedef {object} PhotoObject - An object before the review.
 * @property {number} number
 * @property {?string} category
 * @property {?boolean} confident - Null if the run does not estimate confidence.
 * @property {number} score - Of its best pair.
 * @property {string[]} sketchIds - By rank.
 * @property {?number} [quality] - The highest of its pairs, if they have one.
 * @property {boolean} [borrowed] - Whether its sketches are borrowed from other categories.
 * @property {?string} [name] - What it is, if that is not `category`.
 * @property {boolean} [approved] - Whether it was accepted or corrected before this report was written.
 *
 * @typedef {object} PhotoReview - The decisions on one photo.
 * @property {boolean} rejected
 * @property {boolean} checked
 * @property {string[]} rejectedSketchIds
 * @property {Object<number, ObjectReview>} objects - By object number.
 *
 * @typedef {object} ObjectReview - The decisions on one object. One without flags means that the object is checked.
 * @property {boolean} [rejected]
 * @property {boolean} [accepted]
 * @property {boolean} [expired] - Whether it had a correction that no longer applies.
 * @property {Box} [box] - The box that was accepted, for corrections.csv.
 * @property {object} [correction] - The new `category`, `box` and `confident`. The server adds `name`, `borrowed`,
 *   `score`, `quality` and `sketchIds`.
 *
 * @typedef {object} ObjectState - A PhotoObject with a review applied.
 * @property {?string} category - Its class, which for a borrowed object is its name and not its sketch's category.
 * @property {?string} name
 * @property {boolean} borrowed
 * @property {?boolean} confident
 * @property {number} score
 * @property {?number} quality
 * @property {boolean} approved - Accepted or corrected, so that its pairs are exported whatever their quality.
 * @property {string[]} sketchIds
 * @property {string[]} rejectedSketchIds - Those of `sketchIds` that are rejected individually.
 * @property {boolean} rejected - By itself or with its photo.
 * @property {boolean} accepted
 * @property {boolean} checked
 * @property {object} [correction] - That of its ObjectReview.
 *
 * @typedef {object} Correction - A request to change one object. A null `category` or `box` keeps the current one.
 * @property {string} photo - The photo's name.
 * @property {number} object - The object's number.
 * @property {?string} category
 * @property {?Box} box
 * @property {Box} [currentBox] - The box before the correction.
 * @property {string} [location] - The CSV file and line that it comes from, for error messages.
 *
 * @typedef {object} ReviewUpdate - The result of loading, saving or undoing decisions.
 * @property {[string, PhotoReview][]} reviews - The name and the new review of each affected photo.
 * @property {string} lastDescription - Of the decision that Undo would revert, or empty if there is none.
 *
 * @typedef {object} Store - The interface of the global `store`, which offline_store.js or server_store.js defines.
 * @property {string} savedSuffix - Appended to the status message of a saved decision.
 * @property {() => ReviewUpdate} loadReviews - Return the decisions so far.
 * @property {(description: string, changes: [string, PhotoReview][], corrections: Correction[]) => ReviewUpdate}
 *   saveDecision - Save one undo step. It may be asynchronous.
 * @property {() => ReviewUpdate} undoDecision - It may be asynchronous.
 * @property {(corrections: Correction[], onProgress?: (photoName: string) => void) => Promise<void>}
 *   prepareCorrections - Validate them and do their slow part, without saving.
 * @property {(pagePhotos: Photo[]) => void} setPagePhotos - Announce the photos whose previews will be loaded next.
 * @property {(photo: Photo) => Promise<Preview>} loadPreview
 * @property {(photo: Photo) => ?string} getLargePhotoUrl
 * @property {() => Promise<string[]>} listCategories - Return the categories that a correction may have.
 */

/** @type {Photo[]} Sorted by name. The tuples are PhotoListItem and ObjectListItem of page.py. */
const photos = PHOTO_LIST.map(([name, previewStem, objects], index) => ({
  name,
  previewStem,
  index,
  objects: objects.map(([number, category, confident, score, sketchIds, quality, borrowed, objectName, approved]) => (
    { number, category, confident, score, sketchIds, quality, borrowed, name: objectName, approved }
  )),
}));
const photosByName = new Map(photos.map((photo) => [photo.name, photo]));
/** @type {Map<string, PhotoReview>} */
const reviewsByName = new Map();
const EMPTY_REVIEW = { rejected: false, checked: false, rejectedSketchIds: [], objects: {} };
let saveQueue = Promise.resolve();
let pendingSaveCount = 0;
let lastDescription = "";

// Reading reviews

/** Return the saved {@link PhotoReview} of `photo`. Do not modify it. */
function getReview(photo) {
  return reviewsByName.get(photo.name) ?? EMPTY_REVIEW;
}

/**
 * Return the state of `object` with `review` applied.
 *
 * @param {Photo} photo
 * @param {PhotoObject} object
 * @param {PhotoReview} [review] - By default the saved one.
 * @returns {ObjectState}
 */
function getObjectState(photo, object, review = getReview(photo)) {
  const objectReview = review.objects[object.number];
  const current = objectReview?.correction ?? object;
  const { category, borrowed, confident, score = object.score, quality = object.quality, sketchIds = object.sketchIds } = current;
  const name = current.name ?? category;
  const rejectedSketchIds = sketchIds.filter((id) => review.rejectedSketchIds.includes(id));
  const rejected = Boolean(review.rejected || objectReview?.rejected);
  const accepted = Boolean(objectReview?.accepted);
  // In a scene that is partly checked, an ObjectReview marks its object as checked, even if it has no flags.
  const isCheckedInScene = photo.objects.length > 1 && Boolean(objectReview) && (accepted || !objectReview.expired);
  return {
    category: borrowed ? name : category,
    name,
    borrowed: Boolean(borrowed),
    score,
    quality,
    sketchIds,
    rejectedSketchIds,
    rejected,
    accepted,
    approved: accepted || Boolean(object.approved || objectReview?.correction),
    confident: accepted || (objectReview?.expired ? false : confident),
    checked: review.checked || rejected || isCheckedInScene,
    correction: objectReview?.correction,
  };
}

/** Return whether a default export leaves out a pair of this `quality`, which may be missing, of an object in `state`. */
function isLowQuality(state, quality) {
  return !state.approved && (quality ?? 1) < MIN_QUALITY;
}

/** Return whether every object of `photo` is rejected in `review`, which is by default the saved one. */
function isPhotoRejected(photo, review = getReview(photo)) {
  return photo.objects.every((object) => getObjectState(photo, object, review).rejected);
}

/** Return whether every object of `photo` is checked. */
function isPhotoChecked(photo) {
  return photo.objects.every((object) => getObjectState(photo, object).checked);
}

/** Return a phrase such as "cat in street.png". */
function describeObject(photo, object) {
  return `${getObjectState(photo, object).name ?? "the object"} in ${photo.name}`;
}

/** Return `name` in the form in which categories are compared: without case, spaces, underscores or hyphens. */
function normalizeCategory(name) {
  return name.normalize("NFKC").toLowerCase().replace(/[\s_-]+/g, "");
}

/** Return `text` trimmed, or null if it is empty or spells the object's current name. */
function getChangedCategory(photo, object, text) {
  const normalizedText = normalizeCategory(text);
  const currentName = normalizeCategory(getObjectState(photo, object).name ?? "");
  return normalizedText && normalizedText !== currentName ? text.trim() : null;
}

// Editing a draft, which is an unsaved copy of a PhotoReview

/** Return the {@link ObjectReview} of `object` in `draft`, adding an empty one if there is none. */
function ensureObjectReview(draft, object) {
  draft.objects[object.number] ??= {};
  return draft.objects[object.number];
}

/** Mark `objects` as checked in `draft`, or the whole photo if they are its last unchecked objects. */
function markChecked(draft, photo, objects) {
  if (photo.objects.every((object) => objects.includes(object) || getObjectState(photo, object, draft).checked)) {
    draft.checked = true;
  } else {
    for (const object of objects) ensureObjectReview(draft, object);
  }
}

/** Reject or restore `object` in `draft`. Restoring one object of a rejected photo leaves the others rejected. */
function setRejected(draft, photo, object, isRejected) {
  if (!isRejected) {
    const { sketchIds, rejectedSketchIds } = getObjectState(photo, object, draft);
    if (rejectedSketchIds.length === sketchIds.length) {
      draft.rejectedSketchIds = draft.rejectedSketchIds.filter((id) => !sketchIds.includes(id));
    }
    if (draft.rejected) {
      for (const otherObject of photo.objects) {
        if (otherObject !== object) ensureObjectReview(draft, otherObject).rejected = true;
      }
    }
  }
  // Rejecting a photo's only object rejects the photo, so that it stays rejected whatever is detected there later.
  if (photo.objects.length === 1 || !isRejected) draft.rejected = isRejected;
  if (photo.objects.length > 1 || object.number in draft.objects) ensureObjectReview(draft, object).rejected = isRejected;
}

// Saving

/** Return a promise like `promise`. Until it settles, the browser asks for confirmation before it closes the page. */
function trackPendingSave(promise) {
  pendingSaveCount += 1;
  return promise.finally(() => (pendingSaveCount -= 1));
}

/** Make a {@link ReviewUpdate} the page's state, and show it. */
function applyUpdate(update) {
  for (const [name, review] of update.reviews) reviewsByName.set(name, review);
  lastDescription = update.lastDescription;
  getElement("undo").disabled = !lastDescription;
  getElement("undo").title = lastDescription && `Undo: ${lastDescription}`;
  refreshList();
}

// Serializes writes, so that each `save` starts from the result of the previous one. It returns a ReviewUpdate or null.
function enqueueSave(save) {
  const saveAndApply = async () => {
    const update = await save();
    if (update) applyUpdate(update);
    return update;
  };
  const result = trackPendingSave(saveQueue.then(saveAndApply));
  saveQueue = result.catch(() => {});
  return result;
}

/**
 * Save one undo step, unless it changes nothing.
 *
 * @param {object} decision
 * @param {Photo[]} [decision.editedPhotos]
 * @param {(draft: PhotoReview, photo: Photo) => (string|undefined)} [decision.editDraft] - Called for each of
 *   `editedPhotos` after all earlier decisions are saved. A string that it returns replaces `description`.
 * @param {Correction[]} [decision.corrections]
 * @param {string} [decision.description] - Shown by Undo.
 * @returns {Promise<?ReviewUpdate>} Null if nothing changed. It rejects if the store did not save the decision.
 */
function saveDecision({ editedPhotos = [], editDraft, corrections = [], description = "" }) {
  return enqueueSave(() => {
    const changes = [];
    for (const photo of editedPhotos) {
      const draft = structuredClone(getReview(photo));
      description = editDraft(draft, photo) ?? description;
      if (JSON.stringify(draft) !== JSON.stringify(getReview(photo))) changes.push([photo.name, draft]);
    }
    return changes.length || corrections.length ? store.saveDecision(description, changes, corrections) : null;
  });
}

/** Confirm in the status message that the decision with this `description` was saved. */
function showSaved(description) {
  showStatus(`Saved: ${description}${store.savedSuffix}`);
}

/** Show the `error` that prevented a decision from being saved. */
function showSaveError(error) {
  showError(error, `Not saved. ${error.message}`);
}

// The decisions that buttons and shortcuts make

// Marks `objects` as checked, and saves that together with `editDraft`, which returns the description.
function saveObjectDecision(photo, objects, editDraft) {
  const checkAndEdit = (draft) => {
    markChecked(draft, photo, objects);
    return editDraft(draft);
  };
  saveDecision({ editedPhotos: [photo], editDraft: checkAndEdit }).then(
    (update) => update && showSaved(update.lastDescription),
    showSaveError,
  );
}

/** Reject or restore the whole `photo`. */
function togglePhotoRejected(photo) {
  saveObjectDecision(photo, photo.objects, (draft) => {
    const wasRejected = isPhotoRejected(photo);
    draft.rejected = !wasRejected;
    // Objects that were rejected individually stay rejected, unless that would leave the restored photo empty.
    if (wasRejected && isPhotoRejected(photo, draft)) {
      for (const object of photo.objects) setRejected(draft, photo, object, false);
    }
    return `${wasRejected ? "restore" : "reject"} ${photo.name}`;
  });
}

/** Reject or restore `object`. */
function toggleObjectRejected(photo, object) {
  saveObjectDecision(photo, [object], (draft) => {
    const wasRejected = getObjectState(photo, object).rejected;
    setRejected(draft, photo, object, !wasRejected);
    return `${wasRejected ? "restore" : "reject"} ${describeObject(photo, object)}`;
  });
}

/** Reject or restore one sketch of `object`, whose 1-based rank is `rank`. The object and its trace are unaffected. */
function toggleSketchRejected(photo, object, sketchId, rank) {
  saveObjectDecision(photo, [object], (draft) => {
    const wasRejected = draft.rejectedSketchIds.includes(sketchId);
    if (wasRejected) draft.rejectedSketchIds = draft.rejectedSketchIds.filter((id) => id !== sketchId);
    else draft.rejectedSketchIds.push(sketchId);
    return `${wasRejected ? "restore" : "reject"} sketch ${rank} of ${photo.name}`;
  });
}

/** Accept `object`, whose box is `box`, or withdraw its acceptance. */
function toggleAccepted(photo, object, box) {
  saveObjectDecision(photo, [object], (draft) => {
    const wasAccepted = getObjectState(photo, object).accepted;
    Object.assign(ensureObjectReview(draft, object), { accepted: !wasAccepted, box });
    return `${wasAccepted ? "unaccept" : "accept"} ${describeObject(photo, object)}`;
  });
}

// Returns a Map from each photo to those of its objects whose state `update` would change.
function findChangedObjects(update) {
  const objectsByPhoto = new Map();
  for (const [name, newReview] of update.reviews) {
    const photo = photosByName.get(name);
    const serializeState = (object, review) => JSON.stringify(getObjectState(photo, object, review));
    const objects = photo.objects.filter((object) => serializeState(object, newReview) !== serializeState(object, getReview(photo)));
    if (objects.length) objectsByPhoto.set(photo, objects);
  }
  return objectsByPhoto;
}

/** Revert the last decision, if there is one, and select an object that this changes. */
async function undoDecision() {
  let undoneDescription, changedObjects;
  const update = await enqueueSave(async () => {
    if (!lastDescription) return null;
    undoneDescription = lastDescription;
    const undoUpdate = await store.undoDecision();
    changedObjects = findChangedObjects(undoUpdate);
    return undoUpdate;
  }).catch(showSaveError);
  if (!update) return;
  showStatus(`Undo: ${undoneDescription}`);
  revealObjects(changedObjects);
}

getElement("undo").onclick = undoDecision;
addEventListener("beforeunload", (event) => {
  if (pendingSaveCount) event.preventDefault();
});
