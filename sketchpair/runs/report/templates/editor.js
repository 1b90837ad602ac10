// The dialog that shows an object enlarged, and in which its category or box is corrected.

// Both are in screen pixels.
const CORNER_HANDLE_RADIUS = 14;
const MIN_DRAG_DISTANCE = 5;
const editorDialog = document.querySelector("dialog");
const editorCanvas = getElement("editor-canvas");
const editorFields = getElement("editor").elements;
const boxInputs = ["x0", "y0", "x1", "y1"].map((name) => editorFields[name]);
let editedRow;
let initialBox; // as the dialog first showed it, in whole pixels
let drag; // `anchor` is the corner that stays fixed, and `clientX` and `clientY` are where the drag began
let pendingCorrection; // of the open dialog

function getEditedBox() {
  return boxInputs.map((input) => input.valueAsNumber);
}

function setEditedBox(box) {
  boxInputs.forEach((input, index) => (input.value = box[index]));
}

function setPendingCorrection(correction) {
  pendingCorrection = correction;
  editorDialog.querySelector("fieldset").disabled = Boolean(correction);
}

function showEditorStatus(message, { isError = false } = {}) {
  Object.assign(getElement("editor-status"), { textContent: message, className: isError ? "error" : "" });
}

/** Open the dialog for an {@link ObjectRow} whose preview has loaded. `isZoomed` starts with the object's close-up. */
function openEditor(row, isZoomed = false) {
  editedRow = row;
  setPendingCorrection(null);
  initialBox = row.box.map(Math.round);
  setEditedBox(initialBox);
  boxInputs.forEach((input, index) => (input.max = row.card.preview.size[index % 2]));
  editorFields.category.value = getObjectState(row.photo, row.object).name ?? "";
  editorFields.zoom.checked = isZoomed;
  getElement("editor-title").textContent = row.photo.name;
  showEditorStatus("");
  drawEditorCanvas();
  editorDialog.showModal();
  if (!CAN_CORRECT) return;
  editorFields.category.select();
  if (!getElement("category-suggestions").children.length) loadCategorySuggestions();
}

async function loadCategorySuggestions() {
  try {
    const categories = await store.listCategories();
    getElement("category-suggestions").replaceChildren(...categories.map((category) => new Option(category, category)));
  } catch (error) {
    showEditorStatus(error.message, { isError: true });
  }
}

function drawEditorCanvas() {
  const photoPreview = editedRow.card.preview;
  const photoBox = getPhotoBox(photoPreview);
  editorCanvas.replaceChildren();
  const imageGroup = drawPhoto(editorCanvas, photoPreview, photoBox, editedRow.objectPreview);
  const largePhotoUrl = store.getLargePhotoUrl(editedRow.photo);
  if (largePhotoUrl) {
    const largeImage = appendImage(imageGroup, largePhotoUrl, photoBox);
    largeImage.onerror = () => largeImage.remove(); // the thumbnail remains
  }
  if (editorFields.zoom.checked) editorCanvas.setAttribute("viewBox", toViewBox(getCloseUpBox(getEditedBox(), photoPreview.size)));
  appendSvg(editorCanvas, "rect");
  drawEditedBox();
}

function drawEditedBox() {
  const box = getEditedBox();
  const [x0, y0, x1, y1] = box;
  if (x1 >= x0 && y1 >= y0) setAttributes(editorCanvas.querySelector("rect"), toRectAttributes(box));
}

// The pointer's position in whole pixels, clamped to the photo.
function getPhotoPoint(event) {
  const { size } = editedRow.card.preview;
  return getSvgPoint(editorCanvas, event).map((value, axis) => Math.round(Math.min(Math.max(value, 0), size[axis])));
}

// A drag from near a corner moves that corner, and any other drag draws a new box.
function startDrag(event) {
  if (!CAN_CORRECT || pendingCorrection) return;
  const point = getPhotoPoint(event);
  const box = getEditedBox();
  const handleRadius = CORNER_HANDLE_RADIUS / editorCanvas.getScreenCTM().a;
  const oppositeCorner = point.map((value, axis) => {
    const [nearEdge, farEdge] = [box[axis], box[axis + 2]].sort((a, b) => Math.abs(a - value) - Math.abs(b - value));
    return Math.abs(nearEdge - value) < handleRadius ? farEdge : null;
  });
  drag = { anchor: oppositeCorner.includes(null) ? point : oppositeCorner, clientX: event.clientX, clientY: event.clientY };
  editorCanvas.setPointerCapture(event.pointerId);
}

function continueDrag(event) {
  if (!drag || Math.hypot(event.clientX - drag.clientX, event.clientY - drag.clientY) < MIN_DRAG_DISTANCE) return;
  const [x, y] = getPhotoPoint(event);
  const [anchorX, anchorY] = drag.anchor;
  setEditedBox([Math.min(x, anchorX), Math.min(y, anchorY), Math.max(x, anchorX), Math.max(y, anchorY)]);
  drawEditedBox();
}

function endDrag() {
  drag = null;
  editorFields.category.focus();
}

// The dialog may be closed, and opened for another object, while the correction is pending.
async function saveCorrection(photo, object, correction) {
  const description = `correct ${photo.name}`;
  const isDialogWaiting = () => editorDialog.open && pendingCorrection === correction;
  setPendingCorrection(correction);
  showEditorStatus("Finding sketches… You can close this dialog and continue.");
  try {
    await store.prepareCorrections([correction]);
    await saveDecision({ corrections: [correction], description });
    if (isDialogWaiting()) editorDialog.close();
    showSaved(getObjectState(photo, object).rejected ? `${description}. It stays rejected until you restore it` : description);
  } catch (error) {
    if (error instanceof StaleVersionError) editorDialog.close();
    if (isDialogWaiting()) {
      setPendingCorrection(null);
      showEditorStatus(`Not saved. ${error.message}`, { isError: true });
      editorFields.category.focus();
      editorFields.category.select();
    } else {
      showError(error, `Not saved: ${description}. ${error.message}`);
    }
  }
}

function submitEditor(event) {
  event.preventDefault();
  if (pendingCorrection) return;
  const { photo, object } = editedRow;
  const category = getChangedCategory(photo, object, editorFields.category.value);
  const editedBox = getEditedBox();
  const box = editedBox.every((value, index) => value === initialBox[index]) ? null : editedBox;
  if (!category && !box) {
    editorDialog.close();
    showStatus("Nothing was changed.");
  } else if (box && (box[2] <= box[0] || box[3] <= box[1])) {
    showEditorStatus("Right must be greater than Left, and Bottom greater than Top.", { isError: true });
  } else {
    const correction = { photo: photo.name, object: object.number, category, box, currentBox: initialBox };
    trackPendingSave(saveCorrection(photo, object, correction));
  }
}

editorCanvas.onpointerdown = startDrag;
editorCanvas.onpointermove = continueDrag;
editorCanvas.onlostpointercapture = endDrag;
for (const input of boxInputs) input.oninput = drawEditedBox;
editorFields.zoom.onchange = drawEditorCanvas;
getElement("editor").onsubmit = submitEditor;
getElement("close-editor").onclick = () => editorDialog.close();
editorDialog.onclose = () => {
  // The event is asynchronous, so a shortcut may have moved the selection or reopened the dialog by now.
  if (!editorDialog.open) selectedRow?.section.focus({ preventScroll: true });
};
