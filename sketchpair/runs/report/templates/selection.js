// The selected object, and the keyboard shortcuts that move the selection and act on it.

/** @type {ObjectRow|undefined} */
let selectedRow;

/** Keep the selection of the current list in session storage, for Back and Reload. Null clears it. */
function storeSelection(selection) {
  try {
    sessionStorage.setItem(getListKey(), JSON.stringify(selection));
  } catch {
    // Without storage, a reload selects the first object.
  }
}

function readSelection() {
  try {
    return JSON.parse(sessionStorage.getItem(getListKey()));
  } catch {
    return null;
  }
}

/** Select and expand `row`, without focusing it or scrolling. Undefined selects nothing. */
function selectRow(row) {
  const previousRow = selectedRow;
  selectedRow = row;
  if (row) {
    row.isCollapsed = false;
    storeSelection({ position: row.card.position, name: row.photo.name, number: row.object.number });
  }
  for (const changedRow of [previousRow, row].filter(Boolean)) {
    changedRow.section.classList.toggle("selected", changedRow === row);
    changedRow.card.updateTabOrder();
  }
}

/** Select the stored object of the current list. If it no longer passes the filters, select the next one that does. */
function restoreSelection() {
  const { position, name, number } = readSelection() ?? {};
  const selectedCard = cards.find((card) => card.photo.name === name) ?? cards.find((card) => card.position >= position) ?? cards[0];
  const rows = selectedCard?.expandedRows ?? [];
  selectRow(rows.find((row) => row.photo.name === name && row.object.number === number) ?? rows[0]);
}

/** Scroll `row` into the viewport, with its card's title if it is the card's first expanded row. */
function scrollToRow(row) {
  if (row === row.card.expandedRows[0]) row.card.titleBar.scrollIntoView({ block: "nearest" });
  row.section.scrollIntoView({ block: "nearest" });
}

function focusRow(row) {
  if (!row) return;
  selectRow(row);
  row.section.focus({ preventScroll: true });
  scrollToRow(row);
}

function moveSelection(offset) {
  const rows = cards.flatMap((card) => card.expandedRows);
  focusRow(rows[rows.indexOf(selectedRow) + offset] ?? selectedRow);
}

/** Call `changeLayout`, and scroll if that pushes the selected object out of the viewport. */
function keepSelectionVisible(changeLayout) {
  const isVisible = () => {
    const { top, bottom } = selectedRow.section.getBoundingClientRect();
    return top >= 0 && bottom <= innerHeight;
  };
  const isAtStart = scrollY === 0 && selectedRow === cards[0]?.rows[0]; // where the header's notices must stay in view
  const wasVisible = selectedRow && !isAtStart && isVisible();
  changeLayout();
  if (wasVisible && !isVisible()) selectedRow.section.scrollIntoView({ block: "nearest" });
}

/**
 * Select one of these objects, and go to its page if none is on this one. Do nothing if none passes the filters.
 *
 * @param {Map<Photo, PhotoObject[]>} objectsByPhoto
 */
function revealObjects(objectsByPhoto) {
  const isTarget = (row) => row && objectsByPhoto.get(row.photo)?.includes(row.object);
  const findRow = () => [selectedRow, ...cards.flatMap((card) => card.rows)].find(isTarget);
  if (!findRow()) {
    const matches = findSortedMatches();
    const index = matches.findIndex(({ photo }) => objectsByPhoto.has(photo));
    if (index < 0) return;
    goToPage(matches, Math.floor(index / PAGE_SIZE));
    if (!findRow()) renderList(); // the URL is unchanged if the photo returns to this page
  }
  focusRow(findRow());
}

// Keyboard shortcuts. They also work while a select has the focus, where they override its type-ahead.

const PAGE_SHORTCUTS = new Map(Object.entries({
  j: () => moveSelection(1),
  k: () => moveSelection(-1),
  u: undoDecision,
  d: () => getElement("complete-page").click(),
  n: () => getElement("next-page").click(),
  p: () => getElement("previous-page").click(),
  o: () => filterForm.overlay.click(),
}));
const ROW_SHORTCUT_PATTERN = /^[1-9xac]$/;

function findShortcutButton(row, key, isShifted) {
  if (key === "x") return isShifted && row.card.isScene ? row.card.rejectButton : row.rejectButton;
  if (key === "a") return row.acceptButton;
  if (key === "c") return row.correctButton;
  return row.pairTiles[Number(key) - 1];
}

function clickShortcutButton(key, isShifted) {
  if (!selectedRow) return;
  focusRow(selectedRow); // a key must never act on an object outside the viewport
  if (!selectedRow.objectPreview) {
    showStatus(`The preview of ${selectedRow.photo.name} has not loaded.`);
    return;
  }
  const button = findShortcutButton(selectedRow, key, isShifted);
  if (button && !button.hidden) button.click();
}

function findShortcut(event) {
  const key = event.key?.toLowerCase();
  if (event.altKey || (event.repeat && key !== "j" && key !== "k")) return null;
  if (event.ctrlKey || event.metaKey) return key === "z" && !event.shiftKey ? undoDecision : null;
  return ROW_SHORTCUT_PATTERN.test(key) ? () => clickShortcutButton(key, event.shiftKey) : PAGE_SHORTCUTS.get(key);
}

addEventListener("keydown", (event) => {
  if (editorDialog.open || getParameters().screen || event.isComposing) return;
  if (event.target.matches("input:not([type=checkbox], [type=file])")) {
    // The timeout lets the input's change event change the page first.
    if (event.key === "Enter") setTimeout(() => focusRow(selectedRow));
    return;
  }
  const shortcut = findShortcut(event);
  // A held key would otherwise reach the select's type-ahead.
  if (shortcut || (event.repeat && event.target.matches("select") && event.key.length === 1)) event.preventDefault();
  shortcut?.();
});
