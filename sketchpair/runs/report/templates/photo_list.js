// The list of photos: filters, sort order, pagination and counts.
// The URL's fragment holds the filters and the page, so that Back and Reload return to them.
// A page keeps its cards while the user decides on them, but the counts follow each decision.

/**
 * @typedef {object} Match - A photo that passes the filters.
 * @property {Photo} photo
 * @property {PhotoObject[]} objects - Those that pass, in sort order.
 * @property {number} position - A unique sort key. A page starts at a position and not at an offset, because decisions
 *   shrink the filtered list.
 */

const PAGE_SIZE = 40;
const MAX_CONCURRENT_LOADS = 4;
const SCORE_SCALE = 1000; // makes integers of qualities and scores, which page.py rounds to three decimals
const SHOW_PREDICATES = new Map(Object.entries({
  unchecked: (state) => !state.checked,
  unsure: (state) => state.confident === false && !state.rejected,
  low: (state) => isLowQuality(state, state.quality) && !state.rejected,
  confident: (state) => state.confident && !state.rejected,
  rejected: (state) => state.rejected || state.rejectedSketchIds.length > 0,
  corrected: (state) => state.correction || state.accepted,
}));
const SORT_SIGNS = new Map([["worst", 1], ["best", -1]]);
const filterForm = getElement("filters");
/** @type {PhotoCard[]} Of the current page. */
let cards = [];
let previewsLoaded = Promise.resolve();
let renderedListKey, renderedOverlay;

// The URL

/** Return the parameters in the URL's fragment: `show`, `category`, `sort`, `find`, `from`, `overlay` and `screen`. */
function getParameters() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** Change URL parameters and update the page. An empty value deletes one. `replace` adds no history entry. */
function setParameters(changes, { replace = false } = {}) {
  const parameters = Object.entries({ ...getParameters(), ...changes }).filter(([, value]) => value || value === 0);
  const url = `#${new URLSearchParams(parameters)}`;
  if (replace) history.replaceState(null, "", url);
  else history.pushState(null, "", url);
  if ("from" in changes) storeSelection(null);
  dispatchEvent(new Event("hashchange"));
}

/** Return a string that identifies the photos that the URL lists, whatever its `overlay` and `screen`. */
function getListKey() {
  const { show, category, sort, find, from } = getParameters();
  return JSON.stringify([location.pathname, show, category, sort, find, from]);
}

function handleUrlChange() {
  const { overlay } = getParameters();
  updateFilterControls();
  if (getListKey() !== renderedListKey) {
    renderList();
  } else if (overlay !== renderedOverlay) {
    for (const card of cards) card.renderPreview();
  }
  renderedOverlay = overlay;
}

// Filters

function findMatches() {
  const { show, category, find = "", sort } = getParameters();
  const predicate = SHOW_PREDICATES.get(show);
  const sortSign = SORT_SIGNS.get(sort) ?? 0;
  const substring = find.trim().toLowerCase();
  const passesFilters = (photo, object) => {
    if (!predicate && !category) return true;
    const state = getObjectState(photo, object);
    return (!predicate || predicate(state)) && (!category || state.category === category);
  };
  const getSortKey = (photo, object) => {
    if (!sortSign) return 0;
    const { quality, score } = getObjectState(photo, object);
    return Math.round(SCORE_SCALE * sortSign * (quality ?? score));
  };
  const matches = [];
  for (const photo of photos) {
    if (substring && !photo.name.toLowerCase().includes(substring)) continue;
    const objects = photo.objects.filter((object) => passesFilters(photo, object));
    if (!objects.length) continue;
    objects.sort((a, b) => getSortKey(photo, a) - getSortKey(photo, b));
    matches.push({ photo, objects, position: getSortKey(photo, objects[0]) * photos.length + photo.index });
  }
  return matches;
}

/** Return the {@link Match} of each photo that passes the filters, in sort order. */
function findSortedMatches() {
  return findMatches().sort((a, b) => a.position - b.position);
}

/** Return the sorted categories that the objects have as reviewed. */
function listUsedCategories() {
  const categories = new Set();
  for (const photo of photos) {
    for (const object of photo.objects) categories.add(getObjectState(photo, object).category);
  }
  return [...categories].filter(Boolean).sort();
}

function updateCategoryOptions() {
  const { category = "" } = getParameters();
  const values = [...new Set(["", category, ...listUsedCategories()])].sort();
  const currentValues = [...filterForm.category.options].map((option) => option.value);
  // Replacing the options closes the select's popup.
  if (JSON.stringify(values) !== JSON.stringify(currentValues)) {
    filterForm.category.replaceChildren(...values.map((value) => new Option(value || "all", value)));
  }
  filterForm.category.value = category;
}

function updateFilterControls() {
  const parameters = getParameters();
  for (const name of ["show", "sort", "find"]) filterForm[name].value = parameters[name] ?? "";
  filterForm.overlay.checked = Boolean(parameters.overlay);
}

function handleFilterInput({ target }) {
  if (target === filterForm.overlay) {
    setParameters({ overlay: target.checked ? "1" : "" }, { replace: true });
    return;
  }
  // Typing a name adds one history entry, and not one for each character.
  const replace = target === filterForm.find && Boolean(getParameters().find);
  setParameters({ [target.name]: target.value, from: "" }, { replace });
}

// Pages

function getPageStart() {
  const { from } = getParameters();
  return /^-?\d+$/.test(from) ? Number(from) : -Infinity;
}

// The position after the page's last card. For an empty page it is NaN, which no position reaches.
function getPageEnd() {
  return cards.at(-1)?.position + 1;
}

/** Show the page of `sortedMatches` with the 0-based `pageIndex`, clamped. `options` are those of `setParameters`. */
function goToPage(sortedMatches, pageIndex, options) {
  const lastPageIndex = Math.ceil(sortedMatches.length / PAGE_SIZE) - 1;
  const offset = PAGE_SIZE * Math.min(pageIndex, lastPageIndex);
  setParameters({ from: offset > 0 ? sortedMatches[offset].position : "" }, options);
}

function goToNextPage() {
  setParameters({ from: getPageEnd() });
}

function goToPreviousPage() {
  const pageStart = getPageStart();
  const earlierMatches = findSortedMatches().filter(({ position }) => position < pageStart);
  setParameters({ from: earlierMatches.length > PAGE_SIZE ? earlierMatches.at(-PAGE_SIZE).position : "" });
}

// Marks as checked only the objects whose previews the page has shown, and goes to the next page.
async function completePage() {
  const pageCards = cards;
  await previewsLoaded;
  if (cards !== pageCards) return;
  const loadedCards = new Map(cards.filter((card) => card.preview).map((card) => [card.photo, card]));
  const failedCount = cards.length - loadedCards.size;
  await saveDecision({
    editedPhotos: [...loadedCards.keys()],
    editDraft: (draft, photo) => markChecked(draft, photo, loadedCards.get(photo).expandedRows.map((row) => row.object)),
    description: `check ${formatCount(loadedCards.size, "photo")}`,
  });
  if (failedCount) showError(new Error(`Not marked as checked: ${formatCount(failedCount, "photo")} whose preview did not load.`));
  if (cards !== pageCards || !loadedCards.size) return;
  if (getElement("next-page").disabled) {
    renderList();
    showStatus("That was the last page.");
  } else {
    goToNextPage();
  }
}

// Rendering

/** Replace the cards with those of the page that the URL names, and start to load their previews. */
function renderList() {
  const matches = findSortedMatches();
  const pageStart = getPageStart();
  const pageMatches = matches.filter(({ position }) => position >= pageStart).slice(0, PAGE_SIZE);
  if (matches.length && !pageMatches.length) {
    goToPage(matches, Infinity, { replace: true });
    return;
  }
  const main = document.querySelector("main");
  const hadFocus = main.contains(document.activeElement) || document.activeElement === getElement("complete-page");
  renderedListKey = getListKey();
  main.replaceChildren();
  cards = pageMatches.map((match) => new PhotoCard(main, match));
  if (!cards.length) appendHtml(main, "p", { textContent: "No photo passes these filters." });
  updatePagination(matches);
  restoreSelection();
  scrollTo(0, 0);
  if (hadFocus) selectedRow?.section.focus({ preventScroll: true });
  if (selectedRow && selectedRow !== cards[0].rows[0]) scrollToRow(selectedRow);
  store.setPagePhotos(cards.map((card) => card.photo));
  loadPreviews(cards);
}

/** Load the previews of `unloadedCards`, the selected card's first. It stops when the page changes. */
function loadPreviews(unloadedCards) {
  const queue = unloadedCards.toSorted((a, b) => (b === selectedRow?.card) - (a === selectedRow?.card));
  const runWorker = async () => {
    while (queue[0]?.article.isConnected) await queue.shift().loadPreview();
  };
  previewsLoaded = Promise.all(Array.from({ length: MAX_CONCURRENT_LOADS }, runWorker));
}

function updatePagination(matches) {
  const pagePhotos = new Set(cards.map((card) => card.photo));
  const [pageStart, pageEnd] = [getPageStart(), getPageEnd()];
  const otherMatches = matches.filter(({ photo }) => !pagePhotos.has(photo));
  const earlierCount = otherMatches.filter(({ position }) => position < pageStart).length;
  const laterCount = otherMatches.filter(({ position }) => position >= pageEnd).length;
  const shownCount = matches.length - otherMatches.length;
  const pageNumber = Math.ceil(earlierCount / PAGE_SIZE) + 1;
  const range = shownCount && otherMatches.length ? `${earlierCount + 1} to ${earlierCount + shownCount} of ` : "";
  getElement("match-count").textContent = range + formatCount(matches.length, "photo");
  getElement("page-count").textContent = `of ${pageNumber + Math.ceil(laterCount / PAGE_SIZE)}`;
  getElement("page-number").value = pageNumber;
  getElement("previous-page").disabled = !earlierCount;
  getElement("next-page").disabled = !laterCount;
  getElement("complete-page").disabled = !cards.length;
  updateCategoryOptions();
}

// Each rejection is counted once, as the largest unit that it removes.
function updateDecisionCounts() {
  const rejectedCounts = { photo: 0, object: 0, pair: 0 };
  let checkedCount = 0;
  for (const name of reviewsByName.keys()) {
    const photo = photosByName.get(name);
    const states = photo.objects.map((object) => getObjectState(photo, object));
    if (states.every((state) => state.checked)) checkedCount += 1;
    if (states.every((state) => state.rejected)) {
      rejectedCounts.photo += 1;
      continue;
    }
    for (const state of states) {
      if (state.rejected) rejectedCounts.object += 1;
      else rejectedCounts.pair += state.rejectedSketchIds.length;
    }
  }
  const checkedText = `${checkedCount.toLocaleString("en")} of ${formatCount(photos.length, "photo")}`;
  const rejectedText = Object.entries(rejectedCounts).map(([noun, count]) => formatCount(count, noun)).join(", ");
  getElement("decision-counts").textContent = `Checked ${checkedText}. Rejected ${rejectedText}.`;
}

/** Update the existing cards and the counts from the saved reviews. */
function refreshList() {
  for (const card of cards) card.refresh();
  if (renderedListKey) updatePagination(findMatches());
  updateDecisionCounts();
}

/** Load the decisions and render the first list. Call it once, after `store` is defined. */
function initializeList() {
  history.scrollRestoration = "manual"; // the selection determines the scroll position
  applyUpdate(store.loadReviews());
  addEventListener("hashchange", handleUrlChange);
  handleUrlChange();
}

filterForm.onsubmit = (event) => event.preventDefault();
filterForm.oninput = handleFilterInput;
getElement("complete-page").onclick = () => completePage().catch(showSaveError);
getElement("next-page").onclick = goToNextPage;
getElement("previous-page").onclick = goToPreviousPage;
getElement("page-number").onchange = ({ target }) => {
  goToPage(findSortedMatches(), Math.floor(target.value) - 1);
  refreshList(); // resets a number that is out of range
};
new ResizeObserver(([{ target }]) => {
  document.documentElement.style.setProperty("--nav-height", `${target.offsetHeight}px`);
}).observe(document.querySelector("nav"));
