// The "Find by drawing" screen: a query sketch, and the run's photos that are nearest to it.

const INDEX_POLL_INTERVAL_MS = 500;
const sketchPad = getElement("sketch-pad");
const queryStrokes = [];
let isDrawing = false;
let latestSearchId = 0;
let lastIndexedCount = 0;
let indexPollTimer;

/** Show the screen that the URL names: the search, or the list of photos. */
function showScreen() {
  const isSearchShown = getParameters().screen === "draw";
  getElement("search-screen").hidden = !isSearchShown;
  for (const element of document.querySelectorAll(".list-screen")) element.hidden = isSearchShown;
  getElement("show-search").ariaCurrent = isSearchShown;
  getElement("show-list").ariaCurrent = !isSearchShown;
  clearTimeout(indexPollTimer);
  lastIndexedCount = 0;
  if (isSearchShown) pollIndex();
}

function formatIndexProgress(indexedCount, totalCount) {
  if (indexedCount === totalCount) return `Searching ${formatCount(totalCount, "object")}.`;
  if (!indexedCount) return "Indexing the photos…";
  return `Searching ${indexedCount.toLocaleString("en")} of ${formatCount(totalCount, "object")} so far. The rest are being indexed.`;
}

// The first request starts the indexing. The search is repeated whenever the index has grown.
async function pollIndex() {
  const indexStatus = getElement("index-status");
  try {
    const { indexedCount, totalCount } = await postJson("index");
    indexStatus.textContent = formatIndexProgress(indexedCount, totalCount);
    if (indexedCount !== lastIndexedCount) searchPhotos();
    lastIndexedCount = indexedCount;
    clearTimeout(indexPollTimer);
    if (indexedCount !== totalCount && !getElement("search-screen").hidden) indexPollTimer = setTimeout(pollIndex, INDEX_POLL_INTERVAL_MS);
  } catch (error) {
    indexStatus.textContent = `${error.message} `;
    appendHtml(indexStatus, "button", { textContent: "Retry", onclick: pollIndex });
  }
}

async function searchPhotos() {
  const searchId = ++latestSearchId;
  const results = queryStrokes.length ? await postJson("search", { strokes: queryStrokes }).catch(showError) : [];
  if (searchId !== latestSearchId || !results) return;
  const resultList = getElement("search-results");
  resultList.replaceChildren();
  for (const { photo: photoName, category } of results) {
    const href = `#${new URLSearchParams({ find: photoName })}`;
    const link = appendHtml(appendHtml(resultList, "li"), "a", { className: "tile", href });
    appendHtml(link, "img", { src: buildApiUrl("photo/small", { photo: photoName }), alt: category ?? "" });
    appendHtml(link, "span", { textContent: photoName, title: photoName });
  }
}

// "h0" makes a stroke of one point visible as a dot.
function drawQueryStrokes() {
  sketchPad.firstChild.setAttribute("d", queryStrokes.map((stroke) => `M${stroke.join(" ")}h0`).join(""));
}

function truncateStrokes(strokeCount) {
  queryStrokes.length = Math.max(strokeCount, 0);
  drawQueryStrokes();
  searchPhotos();
}

sketchPad.onpointerdown = (event) => {
  isDrawing = true;
  sketchPad.setPointerCapture(event.pointerId);
  queryStrokes.push([getSvgPoint(sketchPad, event)]);
  drawQueryStrokes();
};
sketchPad.onpointermove = (event) => {
  if (!isDrawing) return;
  queryStrokes.at(-1).push(getSvgPoint(sketchPad, event));
  drawQueryStrokes();
};
sketchPad.onlostpointercapture = () => {
  isDrawing = false;
  searchPhotos();
};
getElement("undo-stroke").onclick = () => truncateStrokes(queryStrokes.length - 1);
getElement("clear-strokes").onclick = () => truncateStrokes(0);
getElement("show-search").onclick = () => setParameters({ screen: "draw" });
getElement("show-list").onclick = () => setParameters({ screen: "" });
addEventListener("hashchange", showScreen);
