// Users' text is only ever put in `value` or `textContent`, so it never becomes markup.

const ALTERNATIVES = 3;
const FIRST_RETRY = 1000, SLOWEST_RETRY = 5000; // milliseconds
const UNREACHABLE = "The server cannot be reached.";
// The statuses that pass by themselves, so that the request is worth repeating.
const TEMPORARY = {
  429: "The server is busy.", 502: UNREACHABLE, 503: UNREACHABLE, 504: UNREACHABLE,
};
const LASTING = {
  413: "The text is too long for the server. Translate it in parts.",
  500: "The server could not translate this text.",
};

const byId = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const [source, target, swap, text, translation, status, copy, back, alternatives] = [
  "source", "target", "swap", "text", "translation", "status", "copy", "back", "alternatives",
].map(byId);

let languages = [];
let settings;
let typingPause;
let beforeSwap = null; // what the last swap replaced, until the text or the languages change
let isSwapWaiting = false; // for the translation that is to become the text

const targetsOf = (code) => languages.find((language) => language.code === code).targets;
const canReverse = () => targetsOf(target.value).includes(source.value);
const lengthOf = (string) => [...string].length; // in code points, as the server counts
const isTooLong = (string) => lengthOf(string) > settings.charLimit;
const number = (count) => count.toLocaleString("en");
const isBusy = () => translation.ariaBusy === "true";
const input = () => ({ source: source.value, target: target.value, text: text.value });

// Asking the server

class TemporaryError extends Error {}

// Fails with a message for the user. A proxy answers in HTML when the server behind it is down.
async function ask(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new TemporaryError(UNREACHABLE);
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  if (response.status in TEMPORARY) throw new TemporaryError(TEMPORARY[response.status]);
  throw new Error(LASTING[response.status] ?? answer?.error ??
    `The server gave an unexpected answer (status ${response.status}). Try reloading the page.`);
}

function post(fields, signal) {
  const headers = { "Content-Type": "application/json" };
  return ask("translate", { method: "POST", headers, body: JSON.stringify(fields), signal });
}

// A kind of request of which only the latest matters. It is repeated while the server is away.
class Latest {
  #controller = new AbortController();
  #retry;

  cancel() {
    this.#controller.abort();
    clearTimeout(this.#retry);
  }

  async run(request, onAnswer, onFailure, pause = FIRST_RETRY) {
    this.cancel();
    const { signal } = (this.#controller = new AbortController());
    let answer;
    try {
      answer = await request(signal);
    } catch (failure) {
      if (signal.aborted) return;
      if (!(failure instanceof TemporaryError)) return onFailure(failure.message);
      const again = () => this.run(request, onAnswer, onFailure, Math.min(2 * pause, SLOWEST_RETRY));
      this.#retry = setTimeout(again, pause);
      return onFailure(`${failure.message} This page will keep trying.`);
    }
    if (!signal.aborted) onAnswer(answer);
  }
}

const connecting = new Latest(), translating = new Latest(), translatingBack = new Latest();

// Translating

function translate() {
  markOutOfDate();
  if (!text.value.trim()) return show([]);
  if (isTooLong(text.value)) {
    const excess = number(lengthOf(text.value) - settings.charLimit);
    return show([], `The text is over the limit by ${excess}. Translate it in parts.`);
  }
  const fields = {
    q: text.value, source: source.value, target: target.value,
    alternatives: ALTERNATIVES, review: true,
  };
  translating.run(
    (signal) => post(fields, signal),
    (answer) => show([
      { text: answer.translatedText, note: noteOn(answer), warnings: answer.warnings },
      ...answer.alternatives.map((alternative) => ({ text: alternative })),
    ]),
    (message) => show([], message, translate),
  );
}

function noteOn({ origin, confidence, calibrated }) {
  if (origin === "memory") return "From the translation memory";
  if (confidence === null) return "";
  return `Confidence ${confidence.toFixed(2)}${calibrated ? "" : " (uncalibrated)"}`;
}

function translateBack() {
  const report = (result, hint) => {
    back.textContent = result;
    byId("back-hint").textContent = hint;
  };
  translatingBack.cancel();
  byId("back-section").hidden = !translation.value || !canReverse();
  if (byId("back-section").hidden) return;
  if (isTooLong(translation.value)) {
    return report("", "The translation is too long to be translated back.");
  }
  report("", "Translating back…");
  const fields = { q: translation.value, source: target.value, target: source.value };
  translatingBack.run(
    (signal) => post(fields, signal),
    (answer) => report(answer.translatedText,
      "If this does not say what you meant, choose an alternative or use other words."),
    (message) => report("", `The translation could not be translated back. ${message}`),
  );
}

// Showing the results

// The old translation stays in view, greyed, until the new one comes.
function markOutOfDate() {
  clearTimeout(typingPause);
  translating.cancel();
  translatingBack.cancel();
  translation.ariaBusy = true;
  status.textContent = "Translating…";
  copy.disabled = true;
  byId("count").textContent =
    `${number(lengthOf(text.value))} / ${number(settings.charLimit)} characters`;
  byId("count").classList.toggle("over", isTooLong(text.value));
  fitBoxes();
  remember();
}

// `versions` are the translation and its alternatives. `retry` is what "Try again" does.
function show(versions, problem = "", retry = null) {
  const wasSwapWaiting = isSwapWaiting;
  isSwapWaiting = false;
  showProblem(problem, retry);
  translation.ariaBusy = false;
  copy.disabled = !versions.length;
  alternatives.replaceChildren(...versions.map(choice));
  byId("alternatives-section").hidden = versions.length < 2;
  choose(versions[0] ?? { text: "" });
  if (wasSwapWaiting) swapLanguages();
}

function showProblem(message, retry) {
  byId("problem").hidden = !message;
  byId("error").textContent = message;
  Object.assign(byId("retry"), { hidden: !retry, onclick: retry });
}

function choice(version, rank) {
  const radio = make("input", { type: "radio", name: "version", checked: rank === 0 });
  radio.addEventListener("change", () => choose(version));
  const label = make("label");
  label.append(radio, make("span", { textContent: version.text, dir: "auto" }));
  return label;
}

function choose(version) {
  translation.value = version.text;
  if (!isBusy()) status.textContent = version.note ?? "";
  const warnings = (version.warnings ?? []).map((warning) => make("li", { textContent: warning }));
  byId("warnings").replaceChildren(...warnings);
  copy.textContent = "Copy";
  fitBoxes();
  translateBack();
}

// Each box grows with its text. Measuring shrinks it for a moment, which would scroll the page.
function fitBoxes() {
  const { scrollX, scrollY } = window;
  for (const box of [text, translation]) {
    box.style.height = "0";
    box.style.height = `${box.scrollHeight + box.offsetHeight - box.clientHeight}px`;
  }
  scrollTo(scrollX, scrollY);
}

async function copyTranslation() {
  try {
    await navigator.clipboard.writeText(translation.value);
    copy.textContent = "Copied";
  } catch { // Browsers withhold the clipboard from a page that another machine serves without TLS.
    translation.select();
    copy.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  }
}

// The text and its languages

function fill(select, codes, wanted) {
  const offered = languages.filter((language) => codes.includes(language.code));
  select.replaceChildren(...offered.map((language) => new Option(language.name, language.code)));
  if (codes.includes(wanted)) select.value = wanted;
}

function setInput(wanted) {
  const sources = languages.filter((language) => language.targets.length);
  fill(source, sources.map((language) => language.code), wanted.source);
  fill(target, targetsOf(source.value), wanted.target);
  if (text.value !== wanted.text) text.value = wanted.text; // which would clear the undo history
  swap.disabled = !canReverse();
  text.lang = back.lang = source.value;
  translation.lang = alternatives.lang = target.value;
  show([]);
  translate();
}

// The translation becomes the text, so the swap waits for it. A second swap undoes the first.
function swapLanguages() {
  if (beforeSwap) {
    const typed = beforeSwap;
    beforeSwap = null;
    setInput(typed);
  } else if (isBusy()) {
    isSwapWaiting = !isSwapWaiting;
    translate();
  } else if (translation.value || !text.value.trim()) {
    beforeSwap = input();
    setInput({ source: target.value, target: source.value, text: translation.value });
  }
}

function forgetSwap() {
  beforeSwap = null;
  isSwapWaiting = false;
}

// The tab keeps the input for Back and Reload, unless the browser is set to store nothing.
function remember() {
  try {
    sessionStorage.setItem("input", JSON.stringify({ ...input(), beforeSwap }));
  } catch {}
}

function remembered() {
  try {
    return JSON.parse(sessionStorage.getItem("input"));
  } catch {
    return null;
  }
}

function start(answers) {
  [languages, settings] = answers;
  text.addEventListener("input", () => {
    forgetSwap();
    markOutOfDate();
    typingPause = setTimeout(translate, settings.frontendTimeout);
  });
  text.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) translate();
  });
  for (const select of [source, target]) {
    select.addEventListener("change", () => {
      forgetSwap();
      setInput(input());
    });
  }
  swap.addEventListener("click", swapLanguages);
  copy.addEventListener("click", copyTranslation);
  addEventListener("resize", fitBoxes);

  const { source: from, target: to } = settings.language;
  const fresh = { source: from.code, target: to.code, text: text.value, beforeSwap: null };
  const first = (!text.value && remembered()) || fresh; // the user may have typed already
  beforeSwap = first.beforeSwap;
  setInput(first);
}

function connect() {
  connecting.run(
    (signal) => Promise.all(["languages", "frontend/settings"].map((path) => ask(path, { signal }))),
    start,
    (message) => showProblem(message, connect),
  );
}

connect();
