// Users' text is only ever put in `value` or `textContent`, so it never becomes markup.

const ALTERNATIVES = 3;

const byId = (id) => document.getElementById(id);
const [source, target, swap, text, translation, error, back, alternatives] = [
  "source", "target", "swap", "text", "translation", "error", "back", "alternatives",
].map(byId);

let languages = [];
let timer;
let pending = new AbortController();

const targetsOf = (code) => languages.find((language) => language.code === code).targets;
const canReverse = () => targetsOf(target.value).includes(source.value);

async function ask(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// Runs `work` in the place of any that is under way, whose answer would be out of date.
async function instead(work) {
  pending.abort();
  pending = new AbortController();
  const { signal } = pending;
  const headers = { "Content-Type": "application/json" };
  error.textContent = "";
  try {
    await work((fields) =>
      ask("translate", { method: "POST", headers, body: JSON.stringify(fields), signal }));
  } catch (failure) {
    if (!signal.aborted) error.textContent = failure.message;
  }
}

function translate() {
  clearTimeout(timer);
  return instead(async (post) => {
    const q = text.value;
    const { signal } = pending;
    let versions = [];
    try {
      if (q.trim()) {
        const fields = { q, source: source.value, target: target.value, alternatives: ALTERNATIVES };
        const answer = await post(fields);
        versions = [answer.translatedText, ...answer.alternatives];
      }
    } finally {
      if (!signal.aborted) show(versions);
    }
    await translateBack(post);
  });
}

async function translateBack(post) {
  back.textContent = "";
  byId("back-section").hidden = !translation.value || !canReverse();
  if (byId("back-section").hidden) return;
  const answer = await post({ q: translation.value, source: target.value, target: source.value });
  back.textContent = answer.translatedText;
}

function show(versions) {
  translation.value = versions[0] ?? "";
  translation.ariaBusy = false;
  alternatives.replaceChildren(...versions.map(choice));
  byId("alternatives-section").hidden = versions.length < 2;
  byId("back-section").hidden = true;
}

function choice(version, rank) {
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const radio = make("input", { type: "radio", name: "version", checked: rank === 0 });
  radio.addEventListener("change", () => {
    translation.value = version;
    instead(translateBack);
  });
  const label = make("label");
  label.append(radio, make("span", { textContent: version, dir: "auto" }));
  return label;
}

function fill(select, codes, wanted) {
  const offered = languages.filter((language) => codes.includes(language.code));
  select.replaceChildren(...offered.map((language) => new Option(language.name, language.code)));
  if (codes.includes(wanted)) select.value = wanted;
}

function setDirection(from, to) {
  const sources = languages.filter((language) => language.targets.length);
  fill(source, sources.map((language) => language.code), from);
  fill(target, targetsOf(source.value), to);
  swap.disabled = !canReverse();
  text.lang = back.lang = source.value;
  translation.lang = alternatives.lang = target.value;
  show([]);
  return translate();
}

async function start() {
  const [offered, settings] = await Promise.all([ask("languages"), ask("frontend/settings")]);
  languages = offered;
  text.addEventListener("input", () => {
    pending.abort();
    translation.ariaBusy = true;
    clearTimeout(timer);
    timer = setTimeout(translate, settings.frontendTimeout);
  });
  text.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) translate();
  });
  for (const select of [source, target]) {
    select.addEventListener("change", () => setDirection(source.value, target.value));
  }
  swap.addEventListener("click", () => {
    // A translation that is out of date must not replace what has been typed since.
    if (translation.value && translation.ariaBusy !== "true") text.value = translation.value;
    setDirection(target.value, source.value);
  });
  setDirection(settings.language.source.code, settings.language.target.code);
}

start().catch((failure) => { error.textContent = failure.message; });
