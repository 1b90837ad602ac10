// Creating elements, SVG geometry, and the status and error messages.
// Photo names and labels reach the page only through properties, never as markup, so that they stay text.

/** @typedef {[number, number, number, number]} Box - x0, y0, x1 and y1, in the photo's pixels. */

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const STATUS_TIMEOUT_MS = 4000;
let statusTimer;

/** The server refused a request because another tab or `sketchpair pair` has changed the run. */
class StaleVersionError extends Error {}

/** Return the element with this `id`. */
function getElement(id) {
  return document.getElementById(id);
}

/** Return a count with its noun, such as "1 photo" or "1,200 photos". */
function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** Return the data URL of a base64-encoded JPEG. */
function toJpegUrl(base64) {
  return `data:image/jpeg;base64,${base64}`;
}

/** Create an HTML element with these DOM `properties`, append it to `parent` and return it. */
function appendHtml(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

/** Create an SVG element with these `attributes`, append it to `parent` and return it. */
function appendSvg(parent, tag, attributes = {}) {
  const element = document.createElementNS(SVG_NAMESPACE, tag);
  setAttributes(element, attributes);
  return parent.appendChild(element);
}

/** Set each entry of `attributes` on `element`. */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
}

/** Return the `x`, `y`, `width` and `height` attributes of an SVG element that covers a {@link Box}. */
function toRectAttributes([x0, y0, x1, y1]) {
  return { x: x0, y: y0, width: x1 - x0, height: y1 - y0 };
}

/** Return the `viewBox` attribute that shows a {@link Box}. */
function toViewBox(box) {
  return Object.values(toRectAttributes(box)).join(" ");
}

/** Return the [x, y] of a pointer `event` in the user coordinates of the element `svg`. */
function getSvgPoint(svg, event) {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
  return [x, y];
}

/** Show `message` at the bottom of the window for STATUS_TIMEOUT_MS. */
function showStatus(message) {
  getElement("status").textContent = message;
  clearTimeout(statusTimer);
  statusTimer = setTimeout(() => (getElement("status").textContent = ""), STATUS_TIMEOUT_MS);
}

/** Show `message` until the user dismisses it. If `error` is a StaleVersionError, offer to reload instead. */
function showError(error, message = error.message) {
  const [text, button] = getElement("error").children;
  const isStale = error instanceof StaleVersionError;
  text.textContent = message;
  button.textContent = isStale ? "Reload" : "Dismiss";
  button.onclick = isStale ? () => location.reload() : hideError;
  getElement("error").hidden = false;
}

/** Hide the message of `showError`. */
function hideError() {
  getElement("error").hidden = true;
}
