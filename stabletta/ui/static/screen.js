// The browser's half of ui/screen: it holds the choices, and hands the server's drawing of them to Gradio.
// <html data-screen> is "changed" until the choices are drawn, and then "working" or "settled".
window.stabletta = (() => {
  const TYPING_MS = 600, LATE_MS = 350, ASK_AGAIN_MS = 1000;
  const root = document.documentElement.dataset, storageKey = `stabletta ${location.pathname}`;
  const {visitor, choices} = kept() ?? {visitor: crypto.getRandomValues(new Uint32Array(4)).join("-"), choices: {tab: OPENING_TAB}};
  const shown = {}, settings = {}, inQueue = {}, fromElsewhere = [];
  let layout, trigger = () => {}, edits = 0, typed, typingTimer, lateTimer, askTimer;

  // Gradio reloads the page after a network cut, so the choices outlast a reload. A browser may refuse to store them.
  function kept() {
    try {
      const storage = sessionStorage;
      for (const event of ["beforeunload", "pagehide"]) addEventListener(event, () => storage.setItem(storageKey, JSON.stringify({visitor, choices})));
      if (performance.getEntriesByType("navigation")[0].type === "reload") return JSON.parse(storage.getItem(storageKey));
    } catch {}
  }

  // Gradio may report its first tab as chosen before the kept one is opened. Only a visitor's own choice replaces that.
  let keptTab = choices.tab;
  for (const event of ["pointerdown", "keydown"]) addEventListener(event, () => { keptTab = undefined; }, true);
  const openingTab = () => keptTab ?? choices.tab;

  const fullName = name => layout?.choices.includes(`${choices.tab}-${name}`) ? `${choices.tab}-${name}` : name;

  // Results fade only if their drawing is late, since restyling the page at every move would slow a slider.
  function become(state) {
    if (state === root.screen) return;
    root.screen = state;
    clearTimeout(lateTimer);
    if (state === "changed") lateTimer = setTimeout(() => { root.late = ""; }, LATE_MS);
    else delete root.late;
  }

  function change(values = {}) {
    Object.assign(choices, values);
    edits++;
    become("changed");
    trigger("draw");
  }

  function choose(values) {
    change({stray: null, ...Object.fromEntries(Object.entries(values).map(([name, value]) => [fullName(name), value]))});
  }

  const press = (tab, name) => change({stray: null, [`${tab}-pressed`]: [...choices[`${tab}-pressed`] ?? [], name]});

  // A control has a new value. What is typed counts after a pause, on Enter or on leaving the box.
  function enter({id, choice, also}, value) {
    const own = settings[id] ??= {}, box = document.activeElement;
    if (!typed && own.value === JSON.stringify(value)) return;  // The drawing set it.
    own.value = JSON.stringify(value);
    if (typed?.id !== id) finishTyping();
    // An empty number box chooses nothing, so it is given the last value again.
    typed = {id, values: value === null ? {} : {stray: null, ...also, [choice]: value}};
    if (!box.matches(`#${id} :is([type=number], textarea)`)) return finishTyping();
    become("changed");
    clearTimeout(typingTimer);
    // An empty box, or the 0 of 0.5, is on its way to a value. Correcting it would garble the next keys.
    if (value !== null && !box.validity.rangeUnderflow) typingTimer = setTimeout(finishTyping, TYPING_MS);
  }

  function finishTyping() {
    if (typed) change(typed.values);
    typed = undefined;
  }

  // Return the updates of Gradio's components. A reply to older choices may fill regions, but never sets a control.
  function show(text) {
    const reply = JSON.parse(text), updates = {};
    let isCurrent = reply.edits === edits && !typed;
    for (const id of new Set([...Object.keys(shown), ...Object.keys(reply.regions)])) {
      const {digest, value} = reply.regions[id] ?? {value: ""};
      if (digest === shown[id]) continue;
      if (value === undefined) isCurrent = false;  // The request was sent before the last reply was shown.
      else [shown[id], updates[id]] = [digest, {value}];
    }
    if (isCurrent) settle(reply, updates);
    else if (reply.edits === edits && !typed) trigger("draw");
    if (root.waiting !== reply.waiting.join(" ")) root.waiting = reply.waiting.join(" ");
    for (const lane of reply.waiting) {
      for (inQueue[lane] ??= 0; inQueue[lane] < reply.due[lane]; inQueue[lane]++) trigger(lane);
    }
    // A turn that began before a reload tells this page nothing, not even that it has ended.
    clearTimeout(askTimer);
    if (Object.entries(reply.due).some(([lane, due]) => due && !inQueue[lane])) askTimer = setTimeout(redraw, ASK_AGAIN_MS);
    return layout.components.map(id => updates[id] && {__type__: "update", ...updates[id]});
  }

  function settle(reply, updates) {
    Object.assign(choices, reply.choices);
    for (const [id, wanted] of Object.entries(reply.controls)) {
      for (const [key, value] of Object.entries(wanted)) {
        const own = settings[id] ??= {};
        if (own[key] !== JSON.stringify(value)) [own[key], (updates[id] ??= {})[key]] = [JSON.stringify(value), value];
      }
    }
    reply.missing.forEach(stabletta.send);
    const isBusy = Object.values(reply.due).some(Boolean) || stabletta.isUploading();
    become(isBusy ? "working" : "settled");
    if (choices[`${choices.tab}-pressed`]?.length) change();
  }

  function leave(lane) {
    inQueue[lane]--;
    trigger("draw");
  }

  function start(given, _events, gradioTrigger, upload) {
    [layout, trigger, stabletta.upload] = [given, gradioTrigger, upload];
    change();
  }

  addEventListener("focusout", finishTyping);
  // The server brings a number into range. On leaving its box, Gradio would turn 50 into the slider's end, and nothing into its start.
  addEventListener("blur", event => event.target.type === "number" && event.stopPropagation(), true);
  // A slider that gets a value along with new ends would keep its thumb within the old ones.
  new MutationObserver(changes => changes.forEach(({target}) => {
    if (target.type === "range") target.value = target.closest(".block").querySelector("[type=number]").value;
  })).observe(document, {subtree: true, attributeFilter: ["max"]});
  addEventListener("keydown", ({key}) => key === "Enter" && finishTyping());
  addEventListener("click", ({target}) => {
    const shortcut = target.closest?.("button[data-choose]");
    if (shortcut) choose(JSON.parse(shortcut.dataset.choose));
    if (target.closest?.("button.retry")) choose({attempt: (choices.attempt ?? 0) + 1});
  });

  const redraw = () => trigger("draw");
  // A tab may have a choice that is kept elsewhere, and read anew for each request.
  const sendWith = (tab, name, read) => fromElsewhere.push({tab, name, read});
  function request() {
    const more = fromElsewhere.filter(({tab}) => tab === choices.tab).map(({tab, name, read}) => [`${tab}-${name}`, read()]);
    return JSON.stringify({visitor, choices: {...choices, ...Object.fromEntries(more)}, shown, edits});
  }

  return {visitor, choices, start, request, show, redraw, leave, change, choose, enter, press, sendWith, openingTab};
})();
