// The Label tab's desk: one question at a time, or a grid. ui/tabs/label_views.py says what they hold.
// A question stays as it was first shown, so that no number key changes its meaning under a finger.
(() => {
  const NO_CLASS = {label: "no class", name: "no class"}, CANNOT_TELL = {label: "?", name: "cannot tell"}, MOST_FOUND = 7;
  const answered = new Set(), selected = new Set();
  // Each view undoes only what was done in it, where the visitor can see it.
  let histories = {}, root, state, card, classes = [], found = [], cursor = 0, anchor, said = "";
  const part = name => root.querySelector(`.desk-${name}`);
  const copy = name => root.querySelector(`template[data-name=${name}]`).content.firstElementChild.cloneNode(true);
  const source = (picture, size) => `${state.address}/${picture.index}/${size}`;
  const percent = share => share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
  const folded = text => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/[\s_-]+/g, " ").trim();
  const isGrid = () => state.view === "grid";
  const history = () => histories[state.view] ??= [];
  const chosen = () => isGrid() ? state.tiles.filter(tile => selected.has(tile.key)) : card ? [card] : [];

  function receive(next) {
    if (next?.address !== state?.address) histories = {};
    if (next?.address !== state?.address || next?.view !== state?.view) {
      [card, said] = [undefined, ""];
      if (root) search("");
    }
    if (next?.page !== state?.page && root?.getBoundingClientRect().top < 0) root.scrollIntoView();
    state = next;
    if (state) stabletta.shelves.drop(state.shelf, state.receipts);
    if (card && card.key === state.taken) [card, said] = [undefined, "That one was labelled in another window."];
    // Once the server offers a picture no more, it knows of the answer.
    for (const key of answered) if (!state?.cards?.some(one => one.key === key)) answered.delete(key);
    for (const key of selected) if (!state?.tiles?.some(one => one.key === key)) selected.delete(key);
    show();
  }

  function show() {
    if (!root) return;
    root.hidden = !state || state.view === "improve";
    if (root.hidden) return;
    const waiting = state.cards?.filter(one => !answered.has(one.key)) ?? [];
    card ??= waiting[0];
    for (const next of waiting) new Image().src = source(next, "large");
    root.dataset.view = state.view;
    const isEmpty = !(state.tiles ?? state.cards).length && !card;
    root.classList.toggle("is-empty", isEmpty);
    part("title").textContent = isEmpty && !isGrid() ? state.empty : state.title;
    part("about").textContent = isEmpty ? (isGrid() ? state.empty : "") : state.about ?? "";
    part("said").textContent = said;
    isGrid() ? showTiles() : showCard();
    for (const control of root.querySelectorAll("[data-needs]")) {
      control.disabled = !{choice: chosen().length, history: history().length, tiles: state.tiles?.length}[control.dataset.needs];
    }
    part("agree").hidden = !state.tiles?.some(tile => tile.instead);
    part("search").placeholder = !isGrid() ? "Type any class" : selected.size ? `Relabel ${selected.size} as…` : "Select, then type a class";
  }

  function showCard() {
    const picture = part("picture"), address = card ? source(card, "large") : "";
    if (picture.dataset.shown === address) return;
    picture.dataset.shown = address;
    picture.replaceChildren(...card ? [Object.assign(new Image(), {src: address, alt: "The picture to label"})] : []);
    part("caption").textContent = card?.file ? `${card.file} · plain model: ${card.plain}` : "";
    part("options").replaceChildren(...(card?.options ?? []).map((option, at) => {
      const button = copy("option"), [key, name, share] = button.children;
      [key.textContent, name.textContent, share.textContent] = [at + 1, option.name, "share" in option ? percent(option.share) : ""];
      button.style.setProperty("--share", `${100 * (option.share ?? 0)}%`);
      button.onclick = () => give(option);
      return button;
    }));
  }

  function showTiles() {
    const grid = part("grid"), content = JSON.stringify([state.address, state.tiles]);
    part("picture").dataset.shown = "none";
    if (grid.dataset.shown !== content) grid.replaceChildren(...state.tiles.map(tileOf));
    grid.dataset.shown = content;
    state.tiles.forEach((tile, at) => grid.children[at].setAttribute("aria-pressed", selected.has(tile.key)));
    part("all").textContent = selected.size ? "Select none" : "Select all";
  }

  function tileOf(tile, at) {
    const button = copy("tile"), [image, name, note] = button.children, isLabelled = tile.yours && tile.yours !== "?";
    Object.assign(image, {src: source(tile, "small"), alt: tile.file});
    name.textContent = tile.name;
    const ours = tile.instead ? `looks like ${tile.instead.name}` : isLabelled ? "your label" : percent(tile.share);
    note.textContent = ours + (tile.instead || tile.plain === tile.name ? "" : `\nplain: ${tile.plain}`);
    button.title = `${tile.file}\n${name.textContent}, ${note.textContent}`;
    button.dataset.mark = tile.instead ? "!" : isLabelled ? "✓" : tile.yours;
    button.onclick = event => select(at, event.shiftKey);
    button.ondblclick = () => enlarge(tile);
    return button;
  }

  function select(at, isRange) {
    const key = state.tiles[at].key, from = state.tiles.findIndex(tile => tile.key === anchor);
    if (isRange && from >= 0) state.tiles.slice(Math.min(from, at), Math.max(from, at) + 1).forEach(tile => selected.add(tile.key));
    else if (!selected.delete(key)) selected.add(key);
    anchor = key;
    show();
  }

  function enlarge(tile) {
    const dialog = root.querySelector("dialog");
    dialog.replaceChildren(Object.assign(new Image(), {src: source(tile, "large"), alt: tile.file}), `${tile.name} · ${tile.file} · click to close`);
    dialog.onclick = () => dialog.close();
    dialog.showModal();
  }

  // Label the question or the selection, with one class or with the one that `option(picture)` returns for each.
  function give(option, pictures = chosen()) {
    const entries = entry => Object.fromEntries(pictures.map(one => [one.key, entry(one)]));
    if (!pictures.length) return;
    history().push({card, before: entries(one => ({label: one.yours ?? "", confirmed: one.confirmed}))});
    const isKept = stabletta.shelves.put(state.shelf, entries(one => {
      const {label} = option instanceof Function ? option(one) : option;
      return {label, confirmed: label === one.yours && Boolean(one.instead || one.confirmed)};
    }));
    const count = isGrid() ? ` ${pictures.length}` : "";
    moveOn(option instanceof Function ? `Saved${count}.` : option.label ? `Labelled${count}: ${option.name}.` : `Unlabelled${count}.`);
    if (!isKept) part("said").textContent = said += " This browser refuses to store labels, so download them before you leave.";
  }

  function moveOn(words) {
    if (card) answered.add(card.key);
    [card, said] = [undefined, words];
    selected.clear();
    search("");
    show();
  }

  // A check cannot be put off, or the sample would not be random. It is recorded as one that cannot be told.
  function skip() {
    if (!card) return;
    if (state.view === "check") return give(CANNOT_TELL);
    history().push({card});
    stabletta.choose({skipped: [...stabletta.choices["label-skipped"] ?? [], card.key]});
    moveOn("Skipped.");
  }

  function undo() {
    const last = history().pop();
    if (!last) return;
    if (last.before) stabletta.shelves.put(state.shelf, last.before);
    else stabletta.choose({skipped: (stabletta.choices["label-skipped"] ?? []).filter(key => key !== last.card.key)});
    answered.delete(last.card?.key);
    [card, said] = [last.card, "Undone."];
    if (isGrid()) Object.keys(last.before).forEach(key => selected.add(key));
    show();
  }

  function search(text) {
    part("search").value = text;
    const wanted = folded(text), place = one => ` ${folded(one.name)} `.indexOf(` ${wanted}`);
    const rank = one => folded(one.name) === wanted ? 0 : place(one) === 0 ? 1 : place(one) > 0 ? 2 : 3;
    const matches = wanted ? classes.filter(one => folded(one.name).includes(wanted)) : [];
    found = matches.sort((one, other) => rank(one) - rank(other)).slice(0, MOST_FOUND);
    // A small number would be read as a class's index, and a name that two classes share is shown with theirs.
    const isTaken = matches.some(one => folded(one.name.replace(` (${one.label})`, "")) === wanted) || Number(wanted) < classes.length;
    const reserved = new Map([["none", NO_CLASS], ["no class", NO_CLASS], ["?", CANNOT_TELL]]).get(wanted);
    if (reserved && !isTaken) found.unshift(reserved);
    else if (wanted && !isTaken) found.push({label: text.trim(), name: text.trim(), isNew: true});
    point(0);
  }

  function point(at) {
    cursor = (at + found.length) % found.length || 0;
    root.classList.toggle("is-typing", found.length > 0);
    part("search").setAttribute("aria-expanded", found.length > 0);
    part("found").replaceChildren(...found.map((one, at) => {
      const item = Object.assign(document.createElement("li"), {role: "option", ariaSelected: at === cursor});
      item.textContent = one.isNew ? `New class “${one.name}”` : one.name;
      item.onclick = () => pick(one);
      return item;
    }));
  }

  function pick(option) {
    if (!chosen().length) return;
    give(option);
    if (matchMedia("(hover: hover)").matches) part("search").blur();
  }

  const actions = {
    accept: () => found.length ? pick(found[cursor]) : isGrid() ? give(tile => tile) : state.view === "ask" && card && give(card.options[0]),
    agree: () => give(tile => tile.instead, chosen().filter(tile => tile.instead)),
    none: () => give(NO_CLASS),
    clear: () => give({label: ""}),
    all: () => { selected.size ? selected.clear() : state.tiles.forEach(tile => selected.add(tile.key)); show(); },
    skip,
    undo,
  };

  function whileTyping({key}) {
    if (key === "Enter") return () => found.length && pick(found[cursor]);
    if (key === "ArrowDown" || key === "ArrowUp") return () => point(cursor + (key === "ArrowDown" ? 1 : -1));
    if (key === "Escape") return () => { search(""); part("search").blur(); };
  }

  function shortcut({key, ctrlKey, metaKey, altKey, target}) {
    if (ctrlKey || metaKey) return {z: undo, a: isGrid() && actions.all}[key.toLowerCase()];
    // Enter and the space bar still press a button that was reached with the Tab key.
    const isOnControl = target.matches(":is(button, a):not(.tile, [role=tab])") && target === tabbedTo;
    if (altKey || (isOnControl && (key === "Enter" || key === " "))) return;
    if (key === "1" && isGrid()) return actions.agree;
    if (/^[1-9]$/.test(key)) return () => card?.options[key - 1] && give(card.options[key - 1]);
    if (/^[\p{L}/]$/u.test(key)) return () => { part("search").focus(); search(key === "/" ? "" : key); };
    const inGrid = {Escape: () => { selected.clear(); show(); }, Delete: actions.clear, Backspace: target !== part("search") && actions.clear};
    return {Enter: actions.accept, 0: actions.none, ...isGrid() ? inGrid : {ArrowRight: skip, ArrowLeft: undo}}[key];
  }

  let tabbedTo;
  addEventListener("keyup", ({key, target}) => { if (key === "Tab") tabbedTo = target; });
  addEventListener("pointerdown", () => { tabbedTo = undefined; });
  addEventListener("keydown", event => {
    if (!state || !root?.offsetParent || document.querySelector("dialog[open]")) return;
    if (event.target === tabbedTo && event.target.matches("[role=tab]")) return;  // The arrows move between the tabs.
    const isTyping = event.target === part("search") && event.target.value;
    if (event.target !== part("search") && event.target.matches("input, textarea")) return;
    // In the empty box, every character is the start of a name.
    const isFirstLetter = event.target === part("search") && event.key.length === 1 && !event.ctrlKey && !event.metaKey;
    const action = isTyping || (event.target === part("search") && event.key === "Escape") ? whileTyping(event) : !isFirstLetter && shortcut(event);
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    if (event.target.matches("[role=tab]")) event.target.blur();
    // A key that is held down would label pictures that nobody has seen.
    if (!event.repeat || event.key.startsWith("Arrow") && isTyping) action();
  }, true);

  // A download holds what the server last drew, so it waits for the drawing of the latest label.
  addEventListener("click", event => {
    const link = event.target.closest?.("#label-downloads a");
    if (!link || document.documentElement.dataset.screen !== "changed") return;
    event.preventDefault();
    setTimeout(() => document.querySelector(`#label-downloads a[download="${link.download}"]`)?.click(), 100);
  });

  // An export takes a few seconds, and may be refused. A plain link would tell of neither.
  addEventListener("click", async event => {
    const link = event.target.closest?.("#label-handover a");
    if (!link) return;
    event.preventDefault();
    const said = document.querySelector(".handover-said");
    if (link.ariaBusy) return;
    [link.ariaBusy, said.textContent] = [true, `Making ${link.download}…`];
    try {
      const reply = await fetch(link.href);
      if (!reply.ok) throw new Error(await reply.text());
      const href = URL.createObjectURL(await reply.blob());
      Object.assign(document.createElement("a"), {href, download: link.download}).click();
      setTimeout(() => URL.revokeObjectURL(href), 60000);
      said.textContent = `Saved ${link.download}.`;
    } catch (error) {
      said.textContent = error.message;
    }
    link.ariaBusy = null;
  });
  document.documentElement.toggleAttribute("data-own-machine", ["localhost", "127.0.0.1", "[::1]"].includes(location.hostname));

  stabletta.desk = element => {
    root = element.querySelector(".desk");
    part("search").oninput = ({target}) => search(target.value);
    root.addEventListener("click", ({target}) => actions[target.closest("[data-action]")?.dataset.action]?.());
    show();
  };
  stabletta.sendWith("label", "showing", () => card?.key ?? "");
  stabletta.showDesk = receive;
  stabletta.offerClasses = all => { classes = all ?? []; };
})();
