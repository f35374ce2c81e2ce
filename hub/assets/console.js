// Sends the forms without leaving the page, so that a refusal loses nothing that was typed and a reload
// repeats nothing. It also hides the parts of a form that do not apply, and keeps changing parts fresh.

/** @typedef {{control?: string | null, message: string}} Fault */
/** @typedef {{location?: string, title?: string, html?: string, notice?: string, faults?: Fault[]}} Reply */

const REFRESH_MS = 2000;
const NO_ANSWER = "The hub did not answer. It is safe to try again: this will be done only once";

const main = /** @type {HTMLElement} */ (document.querySelector("main"));

/**
 * What each form held when it was drawn.
 * @type {Map<HTMLFormElement, string>}
 */
const drawnForms = new Map(Array.from(document.forms).filter(isChange).map((form) => [form, contentOf(form)]));
/**
 * The form that was last held back because another had typing in it.
 * @type {HTMLFormElement | null}
 */
let heldBack = null;

/** @param {HTMLFormElement} form */
function isChange(form) {
  return form.hasAttribute("data-change");
}

/** @param {HTMLFormElement} form */
function contentOf(form) {
  return JSON.stringify(Array.from(new FormData(form), ([name, value]) => [name, value instanceof File ? value.name : value]));
}

function formsWithTyping() {
  return Array.from(drawnForms).flatMap(([form, drawn]) => (form.isConnected && contentOf(form) !== drawn ? [form] : []));
}

addEventListener("beforeunload", (event) => {
  if (formsWithTyping().length > 0) event.preventDefault();
});

document.addEventListener("submit", async (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (!isChange(form)) return;
  event.preventDefault();
  if (form.ariaBusy === "true") return;
  const isPreview = event.submitter?.hasAttribute("formaction");
  const other = formsWithTyping().find((typed) => typed !== form);
  if (other && !isPreview && heldBack !== form) {
    heldBack = form;
    clearFaults(form);
    const name = (other.closest(".card") ?? other).querySelector("h2")?.textContent ?? "another form";
    return showFaults(form, [{ message: `What you typed in “${name}” is not saved. Save it first, or press again to drop it` }]);
  }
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
 * @returns {Promise<Reply>}
 */
async function send(form, button) {
  const action = button?.getAttribute("formaction") ?? form.getAttribute("action") ?? "";
  const data = new FormData(form);
  const texts = () => new URLSearchParams(Array.from(data, ([name, value]) => [name, String(value)]));
  try {
    const body = form.enctype === "multipart/form-data" ? data : texts();
    const response = await fetch(action, { method: "POST", body, headers: { Accept: "application/json" } });
    /** @type {Reply} */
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
 * @param {Reply} answer
 */
function arrive(url, { title, html, notice }) {
  drawnForms.clear();
  history.replaceState({ notice }, "", url);
  if (!html) return location.reload();
  document.title = document.title.replace(/^.* · /, () => `${title} · `);
  main.innerHTML = html;
  main.focus();
}

if (history.state?.notice) {
  main.prepend(Object.assign(element("p", "notice good", history.state.notice), { role: "status" }));
  history.replaceState(null, "");
  history.scrollRestoration = "manual";
  addEventListener("load", () => setTimeout(() => (history.scrollRestoration = "auto")));
}

/** @param {string} html */
function showPreview(html) {
  const pane = /** @type {HTMLElement} */ (document.querySelector("[data-preview]"));
  pane.innerHTML = html;
  pane.setAttribute("data-fresh", "");
  pane.removeAttribute("data-stale");
  pane.focus();
}

document.addEventListener("input", ({ target }) => {
  heldBack = null;
  const pane = /** @type {Element} */ (target).closest(".editor")?.querySelector("[data-fresh]");
  pane?.removeAttribute("data-fresh");
  pane?.setAttribute("data-stale", "");
  pane?.prepend(element("p", "notice warn stale", "The form has changed since this preview."));
});

document.addEventListener("click", ({ target }) => {
  const button = /** @type {Element} */ (target).closest("[data-copy]");
  if (!button) return;
  button.parentElement?.querySelector("input")?.select();
  // A frame on another site may not use `navigator.clipboard`.
  button.textContent = document.execCommand("copy") ? "Copied" : "Copy it with the keyboard";
});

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
    // A fault of a group of boxes belongs to none of them.
    const group = control?.closest(".choices");
    const title = group ? group.closest(".card")?.querySelector("legend, summary") : label?.querySelector("span");
    list.append(element("p", "", title ? `${title.textContent}: ${message}` : sentence));
    if (!control || !label) continue;
    control.setAttribute("aria-invalid", "true");
    if (group) group.before(element("strong", "fault", sentence));
    else label.append(element("strong", "fault", sentence));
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
      // A row that is in use stays, also when the one before it is emptied.
      const isInUse = part.querySelector(":scope[data-row] > label > select option:checked:not([value=''])");
      part.toggleAttribute("hidden", !isInUse && (wanted === null ? !value : value !== wanted));
    }
    const ticked = data.getAll("type");
    const takesAny = ticked.length === 0 || ticked.includes("*") || data.get("types");
    for (const field of form.querySelectorAll("[data-types]")) {
      /** @type {string[]} */
      const types = JSON.parse(field.getAttribute("data-types") ?? "");
      const isChosen = field.matches(":checked, :has(:checked)");
      field.toggleAttribute("hidden", !takesAny && !isChosen && !types.some((type) => ticked.includes(type)));
    }
    for (const about of form.querySelectorAll("small[data-about]")) {
      const plugin = about.parentElement?.querySelector("option:checked");
      about.textContent = plugin?.getAttribute("data-about") ?? "";
      about.closest("[data-row]")?.querySelector("textarea")?.setAttribute("placeholder", plugin?.getAttribute("data-example") ?? "{}");
    }
  }
}

document.addEventListener("change", showWhatApplies);
addEventListener("pageshow", showWhatApplies);
showWhatApplies();

/**
 * What each changing part said when it was drawn, by its name.
 * @type {Map<string | null, string | null>}
 */
const drawnParts = new Map(Array.from(document.querySelectorAll("[data-live]"), (part) => [part.getAttribute("data-live"), part.textContent]));

const outdated = Object.assign(element("p", "notice bad", "This page is out of date: the hub no longer answers for it."), { role: "alert" });

async function refresh() {
  if (document.querySelector("[data-changing]") && !document.hidden) {
    const text = await fetch(location.href, { signal: AbortSignal.timeout(5 * REFRESH_MS) }).then((response) => response.text()).catch(() => "");
    const parts = new DOMParser().parseFromString(text, "text/html").querySelectorAll("[data-live]");
    if (parts.length > 0) outdated.remove();
    else if (!outdated.isConnected) main.prepend(outdated);
    for (const fresh of parts) {
      const name = fresh.getAttribute("data-live");
      const part = document.querySelector(`[data-live="${name}"]`);
      if (!part || part.querySelector("[aria-busy]")) continue;
      part.toggleAttribute("data-changing", fresh.hasAttribute("data-changing"));
      if (fresh.textContent === drawnParts.get(name)) continue;
      const focused = part.contains(document.activeElement) ? document.activeElement?.textContent : null;
      drawnParts.set(name, fresh.textContent);
      part.replaceWith(fresh);
      const controls = /** @type {NodeListOf<HTMLElement>} */ (fresh.querySelectorAll("a, button"));
      Array.from(controls).find((control) => control.textContent === focused)?.focus();
    }
  }
  setTimeout(refresh, REFRESH_MS);
}

setTimeout(refresh, REFRESH_MS / 4);
