// A photo's card, with a row for each object.
// A decision updates the existing elements, so that the focus and a click in progress survive it.

/** @typedef {object} Preview - The thumbnails and sketches of one photo. preview.py documents its keys. */

// As in preview.py, which crops the close-up thumbnails.
const CLOSE_UP_MARGIN = 0.12; // around the box, as a fraction of its longer side
const MAX_CLOSE_UP_FRACTION = 0.6; // of the photo's longer side. A larger object needs no close-up
const SKETCH_MARGIN = 0.05; // around a sketch in its tile, as a fraction of its longer side

/** Return the preview of each object in a {@link Preview}, in the order of `photo.objects`. */
function splitPreview(photoPreview) {
  return [photoPreview, ...(photoPreview.others ?? [])];
}

/** Return the {@link Box} of the whole photo of a {@link Preview}. */
function getPhotoBox(photoPreview) {
  return [0, 0, ...photoPreview.size];
}

/** Return the square around a {@link Box}, with a margin, clipped to a photo of this [width, height]. */
function getCloseUpBox([x0, y0, x1, y1], [width, height]) {
  const halfSize = (0.5 + CLOSE_UP_MARGIN) * Math.max(x1 - x0, y1 - y0);
  const [x, y] = [(x0 + x1) / 2, (y0 + y1) / 2];
  return [Math.max(x - halfSize, 0), Math.max(y - halfSize, 0), Math.min(x + halfSize, width), Math.min(y + halfSize, height)];
}

// The bounding box of SVG path data that has only straight lines, with a margin. "h0" draws a dot.
function getPathBounds(pathData) {
  const coordinates = pathData.replaceAll("h0", "").match(/-?[\d.]+(e\+\d+)?/g).map(Number);
  let [x0, y0, x1, y1] = [Infinity, Infinity, -Infinity, -Infinity];
  for (let index = 0; index < coordinates.length; index += 2) {
    const [x, y] = [coordinates[index], coordinates[index + 1]];
    [x0, y0, x1, y1] = [Math.min(x0, x), Math.min(y0, y), Math.max(x1, x), Math.max(y1, y)];
  }
  const margin = SKETCH_MARGIN * Math.max(x1 - x0, y1 - y0, 1);
  return [x0 - margin, y0 - margin, x1 + margin, y1 + margin];
}

/** Append an SVG image with the URL `href` to `parent`, stretched over `box`, and return it. */
function appendImage(parent, href, box) {
  return appendSvg(parent, "image", { href, ...toRectAttributes(box), preserveAspectRatio: "none" });
}

/**
 * Draw a part of a photo in `svg`, whose user coordinates become the photo's pixels.
 *
 * @param {SVGSVGElement} svg
 * @param {Preview} photoPreview
 * @param {Box} viewBox - The part to show.
 * @param {?object} [objectPreview] - Its close-up, if it has one, is drawn over the coarser thumbnail of the photo.
 * @returns {SVGGElement} The group that holds the images.
 */
function drawPhoto(svg, photoPreview, viewBox, objectPreview) {
  svg.setAttribute("viewBox", toViewBox(viewBox));
  // The nested viewport clips the photo to `viewBox` where the aspect ratio of `svg` differs.
  const viewport = appendSvg(svg, "svg", { ...toRectAttributes(viewBox), viewBox: toViewBox(viewBox) });
  const group = appendSvg(viewport, "g", { class: "photo" });
  appendImage(group, toJpegUrl(photoPreview.photo), getPhotoBox(photoPreview));
  if (objectPreview?.close) appendImage(group, toJpegUrl(objectPreview.close), objectPreview.window);
  return group;
}

// The label is the visible `verb`. The accessible name adds what the button acts on.
function setButtonLabel(button, verb, target) {
  button.textContent = verb;
  button.ariaLabel = `${verb} ${target}`;
}

// An empty `name` hides the badge.
function setBadge(badge, name) {
  Object.assign(badge, { textContent: name, className: name, hidden: !name });
}

function getBadgeName(state) {
  if (state.rejected) return "rejected";
  if (state.confident === false) return "unsure";
  if (state.correction) return "corrected";
  if (state.accepted) return "accepted";
  if (isLowQuality(state, state.quality)) return "low quality";
  return state.checked ? "checked" : "";
}

// A pair that has no quality shows its score. A quality is rounded down, so that it crosses no threshold.
function formatPairCaption(pair, rank, state) {
  const label = isLowQuality(state, pair.quality) ? "low" : "quality";
  const value = typeof pair.quality === "number" ? `${label} ${pair.quality.toFixed(6).slice(0, 4)}` : pair.score.toFixed(2);
  return [rank, value, pair.category !== state.category && pair.category, !pair.human && "not human"].filter(Boolean).join(" · ");
}

/** One object in a {@link PhotoCard}: its name, its buttons, and tiles for the photo and for each sketch. */
class ObjectRow {
  constructor(card, object, isCollapsed) {
    const { photo } = card;
    this.card = card;
    this.photo = photo;
    this.object = object;
    this.objectPreview = null; // until the card's preview has loaded
    this.pairTiles = [];
    this.scenePath = null; // its best sketch in the card's scene
    this.section = appendHtml(card.article, "section", { tabIndex: -1, role: "group" });
    this.isCollapsed = isCollapsed;
    // A photo's only object shares the card's title bar.
    const titleBar = card.isScene ? appendHtml(this.section, "div", { className: "title-bar" }) : card.titleBar;
    const title = card.isScene ? appendHtml(titleBar, "h3") : card.title;
    this.nameLabel = title.insertBefore(document.createElement("b"), title.firstChild);
    this.badge = appendHtml(title, "mark");
    this.acceptButton = appendHtml(titleBar, "button", { onclick: () => toggleAccepted(photo, object, this.objectPreview.box) });
    this.correctButton = appendHtml(titleBar, "button", { onclick: () => openEditor(this) });
    this.rejectButton = appendHtml(titleBar, "button", { onclick: () => toggleObjectRejected(photo, object) });
    this.tileGrid = appendHtml(this.section, "div", { className: "tiles" });
    this.section.addEventListener("focusin", () => selectRow(this));
  }

  /** Whether it shows only its title. That is so for an object that the filters exclude, until it is selected. */
  get isCollapsed() {
    return this.section.classList.contains("collapsed");
  }

  set isCollapsed(value) {
    this.section.classList.toggle("collapsed", value);
  }

  /** The object's {@link Box} as reviewed. The preview must have loaded. */
  get box() {
    return getObjectState(this.photo, this.object).correction?.box ?? this.objectPreview.box;
  }

  renderTiles(objectPreview) {
    this.objectPreview = objectPreview;
    const { size } = this.card.preview;
    const closeUpBox = getCloseUpBox(objectPreview.box, size);
    const [x0, y0, x1, y1] = closeUpBox;
    const isSmall = Math.max(x1 - x0, y1 - y0) < MAX_CLOSE_UP_FRACTION * Math.max(...size);
    const hasWholePhoto = !this.card.isScene; // a scene has the whole photo above its rows
    const hasCloseUp = this.card.isScene || isSmall;
    const hadFocus = this.tileGrid.contains(document.activeElement);
    this.tileGrid.replaceChildren();
    if (hasWholePhoto) this.appendPhotoTile("photo", getPhotoBox(this.card.preview), false);
    if (hasCloseUp) this.appendPhotoTile("close-up", closeUpBox, true);
    if (!(hasWholePhoto && hasCloseUp)) this.appendEdgesTile();
    this.pairTiles = objectPreview.pairs.map((pair, index) => this.appendPairTile(pair, index + 1, closeUpBox));
    if (objectPreview.traced) this.appendTracedTile(closeUpBox);
    if (hadFocus) this.section.focus({ preventScroll: true });
  }

  appendEditorTile(caption, isZoomed) {
    const onclick = () => openEditor(this, isZoomed);
    return appendHtml(this.tileGrid, "button", { className: "tile", onclick, ariaLabel: `Enlarge: ${caption}` });
  }

  appendPhotoTile(caption, viewBox, isCloseUp) {
    const tile = this.appendEditorTile(caption, isCloseUp);
    const svg = appendSvg(tile, "svg");
    drawPhoto(svg, this.card.preview, viewBox, isCloseUp ? this.objectPreview : null);
    appendSvg(svg, "rect", toRectAttributes(this.box));
    appendHtml(tile, "span", { textContent: caption });
  }

  appendEdgesTile() {
    const tile = this.appendEditorTile("edges", false);
    appendHtml(tile, "img", { src: toJpegUrl(this.objectPreview.edges), alt: "" });
    appendHtml(tile, "span", { textContent: "edges" });
  }

  // `drawn` and `placed` are SVG path data, in the sketch's own coordinates and in the photo's.
  appendSketch(tile, { drawn, placed }, closeUpBox) {
    if (getParameters().overlay) {
      const svg = appendSvg(tile, "svg", { class: "overlay" });
      drawPhoto(svg, this.card.preview, closeUpBox, this.objectPreview);
      appendSvg(svg, "path", { d: placed });
    } else {
      const svg = appendSvg(tile, "svg", { viewBox: toViewBox(getPathBounds(drawn)) });
      appendSvg(svg, "path", { d: drawn });
    }
  }

  appendTracedTile(closeUpBox) {
    const caption = "traced · not human";
    const { traced } = this.objectPreview;
    const tile = this.appendEditorTile(caption, false);
    tile.classList.add("traced");
    this.appendSketch(tile, { drawn: traced, placed: traced }, closeUpBox);
    appendHtml(tile, "span", { textContent: caption });
  }

  appendPairTile(pair, rank, closeUpBox) {
    const tile = appendHtml(this.tileGrid, "button", {
      className: "tile pair",
      title: pair.sketch_id,
      ariaLabel: `Reject sketch ${rank} of ${describeObject(this.photo, this.object)}`,
      onclick: () => toggleSketchRejected(this.photo, this.object, pair.sketch_id, rank),
    });
    this.appendSketch(tile, pair, closeUpBox);
    appendHtml(tile, "span"); // its caption depends on the review, so `refresh` sets it
    return tile;
  }

  refresh() {
    const state = getObjectState(this.photo, this.object);
    const description = describeObject(this.photo, this.object);
    const badgeName = getBadgeName(state);
    const remark = state.borrowed ? "borrowed sketches" : state.category !== state.name && state.category;
    this.nameLabel.textContent = remark ? `${state.name} (${remark})` : (state.name ?? "");
    setBadge(this.badge, badgeName);
    this.section.ariaLabel = badgeName ? `${description}, ${badgeName}` : description;
    this.section.classList.toggle("rejected", state.rejected);

    setButtonLabel(this.acceptButton, state.accepted ? "Unaccept" : "Accept", description);
    setButtonLabel(this.correctButton, CAN_CORRECT ? "Correct" : "Zoom", description);
    setButtonLabel(this.rejectButton, state.rejected ? "Restore" : "Reject", description);
    for (const button of [this.acceptButton, this.correctButton, this.rejectButton]) button.disabled = !this.objectPreview;
    const pairs = this.objectPreview?.pairs ?? [];
    const isPairLow = (pair) => isLowQuality(state, pair.quality);
    this.acceptButton.hidden = state.confident !== false && !state.accepted && !pairs.some(isPairLow);

    const isPairRejected = (pair) => getReview(this.photo).rejectedSketchIds.includes(pair.sketch_id);
    for (const [index, tile] of this.pairTiles.entries()) {
      tile.ariaPressed = isPairRejected(pairs[index]);
      tile.classList.toggle("low", isPairLow(pairs[index]));
      tile.lastChild.textContent = formatPairCaption(pairs[index], index + 1, state);
    }
    const remainingPairs = pairs.filter((pair) => !isPairRejected(pair));
    const bestPair = remainingPairs.find((pair) => !isPairLow(pair)) ?? remainingPairs[0];
    this.scenePath?.setAttribute("d", bestPair && !state.rejected ? bestPair.placed : "");
  }
}

/** One photo in the list. A scene, which is a photo with several objects, also shows their sketches together. */
class PhotoCard {
  /**
   * @param {HTMLElement} parent - The card is appended to it, without its preview.
   * @param {Match} match
   */
  constructor(parent, { photo, objects, position }) {
    this.photo = photo;
    this.position = position;
    this.isScene = photo.objects.length > 1;
    this.preview = null; // until it has loaded
    this.latestRequestId = 0;
    this.article = appendHtml(parent, "article");
    this.titleBar = appendHtml(this.article, "div", { className: "title-bar" });
    this.title = appendHtml(this.titleBar, "h2");
    appendHtml(this.title, "span", { textContent: photo.name });
    this.loadError = appendHtml(this.article, "p", { hidden: true });
    if (this.isScene) {
      this.badge = appendHtml(this.title, "mark");
      this.rejectButton = appendHtml(this.titleBar, "button", { onclick: () => togglePhotoRejected(photo) });
      this.scene = appendSvg(this.article, "svg", { class: "scene overlay", role: "img", "aria-label": "Every object's sketch" });
    }
    const orderedObjects = SORT_SIGNS.has(getParameters().sort) ? new Set([...objects, ...photo.objects]) : photo.objects;
    this.rows = [...orderedObjects].map((object) => new ObjectRow(this, object, !objects.includes(object)));
    for (const type of ["focusin", "click"]) {
      this.article.addEventListener(type, () => {
        if (selectedRow?.card !== this) selectRow(this.expandedRows[0]);
      });
    }
    this.renderedCorrections = this.serializeCorrections();
    this.refresh();
  }

  /** The rows that are not collapsed, in the order shown. */
  get expandedRows() {
    return this.rows.filter((row) => !row.isCollapsed);
  }

  serializeCorrections() {
    return JSON.stringify(this.photo.objects.map((object) => getObjectState(this.photo, object).correction));
  }

  /** Load the preview and render it, or show the error in the card. A later call supersedes a pending one. */
  async loadPreview() {
    const requestId = ++this.latestRequestId;
    try {
      const photoPreview = await store.loadPreview(this.photo);
      if (requestId !== this.latestRequestId) return;
      this.preview = photoPreview;
      this.loadError.hidden = true;
      keepSelectionVisible(() => this.renderPreview());
    } catch (error) {
      if (requestId !== this.latestRequestId) return;
      Object.assign(this.loadError, { hidden: false, textContent: `The preview did not load. ${error.message} ` });
      const retryFailedCards = () => loadPreviews(cards.filter((card) => !card.loadError.hidden));
      appendHtml(this.loadError, "button", { textContent: "Retry", onclick: retryFailedCards });
      if (error instanceof StaleVersionError) showError(error);
    }
  }

  /** Rebuild the tiles and the scene from the preview, if it has loaded. */
  renderPreview() {
    if (!this.preview) return;
    const objectPreviews = splitPreview(this.preview);
    for (const row of this.rows) row.renderTiles(objectPreviews[this.photo.objects.indexOf(row.object)]);
    if (this.isScene) {
      this.scene.replaceChildren();
      drawPhoto(this.scene, this.preview, getPhotoBox(this.preview));
      for (const row of this.rows) row.scenePath = appendSvg(this.scene, "path");
    }
    this.refresh();
  }

  /** Update the labels and states from the saved review. A changed correction reloads the preview. */
  refresh() {
    const corrections = this.serializeCorrections();
    if (corrections !== this.renderedCorrections) this.loadPreview();
    this.renderedCorrections = corrections;
    for (const row of this.rows) row.refresh();
    if (this.isScene) {
      const isRejected = isPhotoRejected(this.photo);
      setButtonLabel(this.rejectButton, isRejected ? "Restore photo" : "Reject photo", this.photo.name);
      this.rejectButton.disabled = !this.preview;
      const checkedBadgeName = isPhotoChecked(this.photo) ? "checked" : "";
      setBadge(this.badge, isRejected ? "rejected" : checkedBadgeName);
    }
    this.updateTabOrder();
  }

  /** Let Tab visit only the selected object, so that the toolbar and the footer are always a few presses away. */
  updateTabOrder() {
    for (const button of this.article.querySelectorAll(".title-bar button, .tile")) {
      const section = button.closest("section");
      button.tabIndex = selectedRow?.card === this && (!section || section === selectedRow.section) ? 0 : -1;
    }
  }
}
