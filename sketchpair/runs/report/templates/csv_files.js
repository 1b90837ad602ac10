// Decisions as CSV files: exclude.csv has the rejections, and corrections.csv has the acceptances and corrections.
// A file is validated completely, and then saved as one undo step.

const EXCLUSION_COLUMNS = ["photo", "sketch_id", "object"];
const BOX_COLUMNS = ["x0", "y0", "x1", "y1"];
const CORRECTION_COLUMNS = ["photo", "object", "decision", "category", ...BOX_COLUMNS];
const SPREADSHEET_PRECISION = 15; // significant digits
const MAX_LISTED_LINES = 5;
const FORMULA_START = /^(?='*[=+\-@\t\r])/; // an apostrophe here keeps a spreadsheet from evaluating the cell
const FORMULA_ESCAPE = /^'(?='*[=+\-@\t\r])/;
const BYTE_ORDER_MARK = "\ufeff"; // spreadsheets need it to recognize UTF-8

// CSV as spreadsheets read and write it

function formatCsvCell(value) {
  if (typeof value === "number") return value;
  return `"${(value ?? "").replace(FORMULA_START, "'").replaceAll('"', '""')}"`;
}

function downloadCsv(filename, columns, rows) {
  if (!rows.length) {
    showStatus(`There are no decisions to save in ${filename}.`);
    return;
  }
  const lines = [columns, ...rows].map((row) => row.map(formatCsvCell).join(",") + "\r\n");
  const href = URL.createObjectURL(new Blob([BYTE_ORDER_MARK, ...lines], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: filename }).click();
}

// The rows that are not blank, each with its `cells` and first `lineNumber`. The delimiter is a comma, semicolon or tab.
function parseCsv(text) {
  const delimiter = text.match(/[,;\t]/)?.[0] ?? ",";
  const cellPattern = new RegExp(`(?: *"((?:[^"]|"")*)" *|([^${delimiter}\r\n]*))(${delimiter}|\r\n?|\n|$)`, "gy");
  let lineNumber = 1;
  const rows = [{ cells: [], lineNumber }];
  for (const [source, quoted, unquoted, terminator] of text.matchAll(cellPattern)) {
    rows.at(-1).cells.push((quoted?.replaceAll('""', '"') ?? unquoted.trim()).replace(FORMULA_ESCAPE, ""));
    lineNumber += source.match(/\r\n?|\n/g)?.length ?? 0;
    if (terminator !== delimiter) rows.push({ cells: [], lineNumber });
  }
  return rows.filter(({ cells }) => cells.some(Boolean) && !/^sep=/i.test(cells[0]));
}

// The file's lower-case `columns` and its `records`. A record has `values` by column, `lineNumber` and `location`.
async function readCsv(file) {
  const bytes = await file.arrayBuffer();
  let text;
  try {
    text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new Error(`${file.name} is not UTF-8 text. Save it as CSV UTF-8.`);
  }
  const [header, ...rows] = parseCsv(text);
  const columns = header?.cells.map((cell) => cell.toLowerCase().replaceAll(" ", "_")) ?? [];
  const records = rows.map(({ cells, lineNumber }) => {
    const location = `${file.name}, line ${lineNumber}`;
    if (cells.slice(columns.length).some(Boolean)) throw new Error(`${location} has more cells than the header has columns.`);
    const values = Object.fromEntries(columns.map((column, index) => [column, cells[index] ?? ""]));
    return { values, lineNumber, location };
  });
  return { columns, records };
}

// Downloading

function listReviewedPhotos() {
  return photos.filter((photo) => reviewsByName.has(photo.name));
}

/** Download the rejections as exclude.csv. */
function downloadExclusions() {
  const rows = [];
  for (const photo of listReviewedPhotos()) {
    if (isPhotoRejected(photo)) {
      rows.push([photo.name, "", ""]);
      continue;
    }
    for (const object of photo.objects) {
      const { rejected, rejectedSketchIds } = getObjectState(photo, object);
      if (rejected) rows.push([photo.name, "", object.number]);
      else rows.push(...rejectedSketchIds.map((id) => [photo.name, id, ""]));
    }
  }
  downloadCsv("exclude.csv", EXCLUSION_COLUMNS, rows);
}

/** Download the acceptances and corrections as corrections.csv. */
function downloadCorrections() {
  const rows = [];
  for (const photo of listReviewedPhotos()) {
    for (const object of photo.objects) {
      const { accepted, box, correction } = getReview(photo).objects[object.number] ?? {};
      if (!accepted && !correction) continue;
      const { name } = getObjectState(photo, object);
      rows.push([photo.name, object.number, correction ? "correct" : "accept", name, ...(correction?.box ?? box ?? [])]);
    }
  }
  downloadCsv("corrections.csv", CORRECTION_COLUMNS, rows);
}

// Loading either file

class RecordError extends Error {
  constructor(record, message) {
    super(`${record.location}: ${message}`);
  }
}

function getRecordPhoto(record) {
  const name = record.values.photo;
  if (!photosByName.has(name)) throw new RecordError(record, `the page has no photo ${name || "without a name"}.`);
  return photosByName.get(name);
}

// Each of `edits` has a `photo`, and `applyEdit` applies one to the draft of that photo's review.
function saveFileDecision(file, edits, applyEdit, corrections = []) {
  const editsByPhoto = Map.groupBy(edits, (edit) => edit.photo);
  const editDraft = (draft, photo) => {
    for (const edit of editsByPhoto.get(photo)) applyEdit(draft, edit);
  };
  return saveDecision({ editedPhotos: [...editsByPhoto.keys()], editDraft, corrections, description: `load ${file.name}` });
}

// Loading exclude.csv

// Whether `id` is in scientific notation, or is one of `currentIds` as a spreadsheet truncates or rounds it.
function isRoundedId(id, currentIds) {
  if (!/^\d+(\.0+)?$/.test(id)) return /^\d([.,]\d+)?E\+\d+$/i.test(id);
  return currentIds.some((exactId) => {
    const truncatedId = exactId.slice(0, SPREADSHEET_PRECISION).padEnd(exactId.length, "0");
    const roundedId = Number(exactId).toPrecision(SPREADSHEET_PRECISION);
    return [exactId, truncatedId, roundedId].map(Number).includes(Number(id));
  });
}

// The `photo` that a record rejects, with the `object` and `sketchId` if it is narrower. Null if the run lacks those.
function resolveExclusion(record) {
  const { sketch_id: sketchId, object: objectNumber, rank } = record.values;
  const photo = getRecordPhoto(record);
  const getSketchIds = (object) => getObjectState(photo, object).sketchIds;
  if (sketchId) {
    const object = photo.objects.find((candidate) => getSketchIds(candidate).includes(sketchId));
    if (object) return { photo, object, sketchId };
    if (isRoundedId(sketchId, photo.objects.flatMap(getSketchIds))) {
      throw new RecordError(record, `a spreadsheet has rounded the id ${sketchId}.`);
    }
    return null;
  }
  if (rank) throw new RecordError(record, "the page needs a sketch_id, and not a rank.");
  if (!objectNumber) return { photo };
  if (!/^\d+$/.test(objectNumber)) throw new RecordError(record, `object must be an integer, got ${objectNumber}.`);
  const object = photo.objects.find(({ number }) => number === Number(objectNumber));
  return object ? { photo, object } : null;
}

function applyExclusion(draft, { photo, object, sketchId }) {
  markChecked(draft, photo, object ? [object] : photo.objects);
  if (sketchId && !draft.rejectedSketchIds.includes(sketchId)) draft.rejectedSketchIds.push(sketchId);
  if (!object) draft.rejected = true;
  else if (!sketchId) setRejected(draft, photo, object, true);
}

function formatLineList(records) {
  const lines = records.slice(0, MAX_LISTED_LINES).map(({ lineNumber }) => `line ${lineNumber}`);
  return (records.length > MAX_LISTED_LINES ? [...lines, "…"] : lines).join(", ");
}

// Returns a summary for the user.
async function loadExclusions(file, records) {
  const omittedPhotos = new Set(OMITTED_PHOTOS);
  const listedRecords = records.filter((record) => !omittedPhotos.has(record.values.photo));
  const exclusions = [];
  const unmatchedRecords = [];
  for (const record of listedRecords) {
    const exclusion = resolveExclusion(record);
    if (exclusion) exclusions.push(exclusion);
    else unmatchedRecords.push(record);
  }
  const unmatchedLines = formatLineList(unmatchedRecords);
  if (unmatchedRecords.length && !exclusions.length) throw new Error(`${file.name}: no row matches a pair of the run (${unmatchedLines}).`);
  await saveFileDecision(file, exclusions, applyExclusion);

  let summary = `Loaded ${formatCount(exclusions.length, "decision")} from ${file.name}.`;
  if (unmatchedRecords.length) {
    const rowCount = formatCount(unmatchedRecords.length, "row");
    summary += ` ${rowCount} matched nothing, since the run no longer has that sketch or object (${unmatchedLines}).`;
  }
  const omittedCount = records.length - listedRecords.length;
  if (omittedCount) summary += ` ${formatCount(omittedCount, "row")} named a photo that is already rejected or skipped.`;
  return summary;
}

// Loading corrections.csv

// Null if the record's box is empty. A decimal comma is accepted.
function parseBox(record) {
  const cells = BOX_COLUMNS.map((column) => record.values[column] ?? "");
  if (!cells.some(Boolean)) return null;
  const box = cells.map((cell) => (cell ? Number(cell.replace(",", ".")) : NaN));
  if (!(box.every(Number.isFinite) && box[0] < box[2] && box[1] < box[3])) {
    throw new RecordError(record, `the box must be four numbers with x0 < x1 and y0 < y1, got ${cells.join(", ")}.`);
  }
  return box;
}

// The `photo` and `object` of a record, with its `decision`, `category` and `box`. Null keeps the current value.
function resolveCorrection(record) {
  const { object: objectNumber, category = "" } = record.values;
  const photo = getRecordPhoto(record);
  const decision = record.values.decision.toLowerCase();
  const object = photo.objects.find(({ number }) => (objectNumber ? String(number) === objectNumber : photo.objects.length === 1));
  if (!object) throw new RecordError(record, `${photo.name} has no object ${objectNumber || "without a number"}.`);
  const box = parseBox(record);
  // An acceptance may identify its object by category as well as by name.
  const acceptsCategory = decision === "accept" && normalizeCategory(category) === normalizeCategory(getObjectState(photo, object).category ?? "");
  const newCategory = acceptsCategory ? null : getChangedCategory(photo, object, category);
  if (decision === "accept") {
    if (newCategory) throw new RecordError(record, `it accepts ${category}, but the object is ${describeObject(photo, object)}.`);
  } else if (decision === "correct") {
    if (!CAN_CORRECT) throw new RecordError(record, "a run of --match edges has no categories or boxes to correct.");
    if (!category && !box) throw new RecordError(record, "a correction needs a category or a box.");
  } else {
    throw new RecordError(record, `decision must be accept or correct, got ${decision || "nothing"}.`);
  }
  return { record, photo, object, decision, category: newCategory, box };
}

// One edit for each object. Throws if two records on the same object differ.
function deduplicateEdits(edits) {
  const serializeEdit = ({ decision, category, box }) => JSON.stringify([decision, category, box]);
  const uniqueEdits = [];
  for (const [firstEdit, ...duplicates] of Map.groupBy(edits, (edit) => edit.object).values()) {
    const conflict = duplicates.find((edit) => serializeEdit(edit) !== serializeEdit(firstEdit));
    if (conflict) throw new RecordError(conflict.record, `it contradicts line ${firstEdit.record.lineNumber}, on the same object.`);
    uniqueEdits.push(firstEdit);
  }
  return uniqueEdits;
}

function applyAcceptance(draft, { photo, object, box }) {
  markChecked(draft, photo, [object]);
  Object.assign(ensureObjectReview(draft, object), { accepted: true, box });
}

// Returns a summary for the user.
async function loadCorrections(file, records) {
  const edits = deduplicateEdits(records.map(resolveCorrection));
  const { accept: acceptances = [], correct: correctionEdits = [] } = Object.groupBy(edits, (edit) => edit.decision);
  const corrections = correctionEdits.map(({ record, photo, object, category, box }) => (
    { photo: photo.name, object: object.number, category, box, location: record.location }
  ));
  await store.prepareCorrections(corrections, (photoName) => showStatus(`Finding sketches for ${photoName}…`));
  await saveFileDecision(file, acceptances, applyAcceptance, corrections);
  return `Loaded ${formatCount(edits.length, "decision")} from ${file.name}.`;
}

// The file input

async function readDecisionFile(file) {
  const { columns, records } = await readCsv(file);
  if (!columns.includes("photo") || !(columns.includes("sketch_id") || columns.includes("decision"))) {
    throw new Error(`${file.name} lacks the columns that a report saves: photo, and sketch_id or decision.`);
  }
  return { file, records, hasCorrections: columns.includes("decision") };
}

async function loadDecisionFiles(files) {
  const errorMessages = [];
  const showFileError = (file, error) => {
    errorMessages.push(`${error.message} Nothing in ${file.name} was applied.`);
    showError(error, errorMessages.join(" "));
  };
  hideError();
  const tables = [];
  for (const file of files) {
    try {
      tables.push(await readDecisionFile(file));
    } catch (error) {
      showFileError(file, error);
    }
  }
  // Corrections go last, because they replace sketches that an exclusion may name.
  tables.sort((a, b) => a.hasCorrections - b.hasCorrections);
  const summaries = [];
  for (const { file, records, hasCorrections } of tables) {
    try {
      summaries.push(await (hasCorrections ? loadCorrections(file, records) : loadExclusions(file, records)));
    } catch (error) {
      showFileError(file, error);
    }
  }
  const { show, category } = getParameters();
  if (summaries.length && (show || category)) renderList();
  getElement("load-summary").textContent = summaries.join(" ");
  showStatus(summaries.join(" "));
}

getElement("load-files").onchange = ({ target }) => {
  trackPendingSave(loadDecisionFiles([...target.files]));
  target.value = "";
};
