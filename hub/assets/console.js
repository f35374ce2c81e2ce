// Sends the forms without leaving the page, so that a refusal loses nothing that was typed and a reload
// repeats nothing. It also hides the parts of a form that do not apply, and keeps a changing part fresh.

/** @typedef {{control?: string | null, message: string}} Fault */
/** @typedef {{location?: string, title?: string, html?: string, faults?: Fault[]}} Answer */

const REFRESH_MS = 2000;
const NO_ANSWER = "The hub did not answer. It is safe to try again: this will be done only once";

const main = /** @type {HTMLElement} */ (document.querySelector("main"));

document.addEventListener("submit", async (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (!form.hasAttribute("data-change")) return;
  event.preventDefault();
  if (form.ariaBusy === "true") return;
  form.ariaBusy = "true";
  const answer = await send(form, event.submitter);
  clearFaults(form);
  if (answer.faults) showFaults(form, answer.faults);
  else if (answer.location) return arrive(new URL(answer.location, document.baseURI), answer);
  else showPreview(answer.html ?? "");
  form.ariaBusy = null;
});

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 * @returns {Promise<Answer>}
 */
async function send(form, button) {
  const action = button?.getAttribute("formaction") ?? form.getAttribute("action") ?? "";
  const data = new FormData(form);
  const texts = () => new URLSearchParams(Array.from(data, ([name, value]) => [name, String(value)]));
  try {
    const body = form.enctype === "multipart/form-data" ? data : texts();
    const response = await fetch(action, { method: "POST", body, headers: { Accept: "application/json" } });
    /** @type {Answer} */
    const answer = await response.json();
    if (response.ok || answer.faults) return answer;
  } catch {
    // The network failed, or something else than the hub answered.
  }
  return { faults: [{ message: NO_ANSWER }] };
}

/**
 * The form's page is replaced in the history, so going back does not return to it.
 * @param {URL} url
 * @param {Answer} answer
 */
function arrive(url, { title, html }) {
  history.replaceState(null, "", url);
  if (!html) return location.reload();
  document.title = document.title.replace(/^.* · /, () => `${title} · `);
  main.innerHTML = html;
  main.focus();
}

/** @param {string} html */
function showPreview(html) {
  const pane = /** @type {HTMLElement} */ (document.querySelector("[data-preview]"));
  pane.innerHTML = html;
  pane.focus();
}

/** @param {HTMLFormElement} form */
function clearFaults(form) {
  for (const message of document.querySelectorAll(".fault, .faults")) message.remove();
  for (const control of form.querySelectorAll("[aria-invalid]")) control.removeAttribute("aria-invalid");
}

/**
 * Says each fault at its control, and all of them in a list that takes the focus.
 * @param {HTMLFormElement} form
 * @param {Fault[]} faults
 */
function showFaults(form, faults) {
  const list = element("div", "notice bad faults");
  Object.assign(list, { role: "alert", tabIndex: -1 });
  for (const { control: name, message } of faults) {
    const control = form.querySelector(`label [name="${CSS.escape(name ?? "")}"]`);
    const label = control?.closest("label");
    const sentence = message.replace(/^.(?=[a-z]* )/, (first) => first.toUpperCase()).replace(/\.?$/, ".");
    list.append(element("p", "", label ? `${label.querySelector("span")?.textContent}: ${message}` : sentence));
    if (!control || !label) continue;
    control.setAttribute("aria-invalid", "true");
    label.append(element("strong", "fault", sentence));
    label.closest("[data-on-fault]")?.removeAttribute("hidden");
    label.closest("details")?.setAttribute("open", "");
  }
  const row = form.closest("header, .offer, .actions");
  if (row) row.after(list);
  else form.prepend(list);
  list.focus();
}

/**
 * Backticks in the text mark code. None of it becomes markup.
 * @param {string} tag
 * @param {string} className
 * @returns {HTMLElement}
 */
function element(tag, className, text = "") {
  const made = Object.assign(document.createElement(tag), { className });
  const code = (/** @type {string} */ textContent) => Object.assign(document.createElement("code"), { textContent });
  made.append(...text.split("`").map((part, at) => (at % 2 ? code(part) : part)));
  return made;
}

function showWhatApplies() {
  for (const form of document.forms) {
    const data = new FormData(form);
    for (const part of form.querySelectorAll("[data-when]")) {
      const value = data.get(part.getAttribute("data-when") ?? "");
      const wanted = part.getAttribute("data-is");
      // A row that has a plugin stays, also when the one before it is emptied.
      const hasPlugin = part.querySelector(":scope > label > select[name$='.plugin'] option:checked:not([value=''])");
      part.toggleAttribute("hidden", !hasPlugin && (wanted === null ? !value : value !== wanted));
    }
  }
}

document.addEventListener("change", showWhatApplies);
addEventListener("pageshow", showWhatApplies);
showWhatApplies();

async function refresh() {
  const part = document.querySelector("#live[data-changing]");
  if (part && !document.hidden) {
    const page = await fetch(location.href).then((response) => response.text(), () => "");
    const fresh = new DOMParser().parseFromString(page, "text/html").querySelector("#live");
    const isSame = fresh?.textContent === part.textContent && fresh.hasAttribute("data-changing");
    if (fresh && !isSame && !part.querySelector("[aria-busy]")) {
      const focused = part.contains(document.activeElement) ? document.activeElement?.textContent : null;
      part.replaceWith(fresh);
      const controls = /** @type {NodeListOf<HTMLElement>} */ (fresh.querySelectorAll("a, button"));
      Array.from(controls).find((control) => control.textContent === focused)?.focus();
    }
  }
  setTimeout(refresh, REFRESH_MS);
}

setTimeout(refresh, REFRESH_MS / 4);
