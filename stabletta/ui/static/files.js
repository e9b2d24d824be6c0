// File pickers. Files are chosen at once and arrive later, so a slow upload cannot undo a later choice.
(() => {
  const {choices, choose, change} = stabletta, AT_ONCE = 3;
  // The browser keeps the files, and sends them again whenever a drawing misses them.
  const held = {}, sending = new Set();
  const chosenUnder = key => Object.values(choices).find(choice => choice?.key === key);

  async function send(key) {
    if (sending.has(key)) return;
    sending.add(key);
    const files = held[key], paths = [], waiting = [...files?.keys() ?? []];
    const sendSome = async () => {
      while (waiting.length && chosenUnder(key)) {
        const at = waiting.shift();
        paths[at] = (await stabletta.upload(files[at])).path;
      }
    };
    let outcome = {problem: "The server no longer has these files. Choose them again."};
    try {
      await Promise.all(Array.from({length: AT_ONCE}, sendSome));
      if (files) outcome = waiting.length ? {} : {paths};
    } catch {
      waiting.length = 0;
      outcome = {problem: "The upload broke off, or the server refused it. Choose the files themselves again, not their folder."};
    }
    sending.delete(key);
    Object.assign(chosenUnder(key) ?? {}, outcome);
    change();
  }

  function pick(picker, chosen) {
    const {name, most, megabytes} = picker.dataset, key = crypto.getRandomValues(new Uint32Array(2)).join("-");
    const files = most > 1 ? chosen : chosen.slice(0, 1), upload = {key, names: files.map(file => file.name)};
    const size = files.reduce((sum, file) => sum + file.size, 0) / 1e6;
    if (files.length > most) upload.problem = `That is ${files.length} files, and the limit here is ${most}. Choose fewer.`;
    if (size > megabytes) upload.problem = `That is ${Math.ceil(size)} MB, and the limit here is ${megabytes} MB. Choose something smaller.`;
    held[key] = files;
    choose({[name]: upload, stray: strays(chosen.slice(files.length), `another ${kindOf(files[0])}`)});
    if (!upload.problem) send(key);
  }

  const strays = (files, kind) => ({kind, names: files.map(file => file.name)});
  const isClutter = ({name}) => /^(\..*|thumbs\.db|desktop\.ini)$/i.test(name);

  function kindOf({name, type}) {
    if (/\.zip$/i.test(name)) return "zip";
    if (type.startsWith("video/") || /\.(avi|mkv|mov|mp4|m4v|webm|mts|h264)$/i.test(name)) return "video";
    return type.startsWith("image/") || /\.(hei[cf]|avif|tiff?|jp2|p[pg]m)$/i.test(name) ? "photo" : "other";
  }

  // Files go to the picker that they were aimed at if it takes their kind, and otherwise to the one that does.
  function receive(given, aimedAt) {
    const all = [...given], files = all.every(isClutter) ? all : all.filter(file => !isClutter(file));
    const kinds = files.map(kindOf).filter(kind => kind !== "other");
    const takesThem = picker => kinds.every(kind => picker.dataset.kinds.split(" ").includes(kind));
    const others = [...document.querySelectorAll(".picker:not(.partner)")].filter(one => one.offsetParent && takesThem(one));
    const fallback = kinds.length ? others.find(one => files.length <= one.dataset.most) ?? others[0] : undefined;
    const picker = aimedAt && takesThem(aimedAt) ? aimedAt : fallback;
    if (picker) pick(picker, files);
    else choose({stray: strays(files, kinds.find(kind => kind !== "photo") ?? kinds[0] ?? "other")});
  }

  async function photograph(picker) {
    const dialog = document.createElement("dialog");
    dialog.className = "camera";
    dialog.innerHTML = `<video autoplay muted playsinline></video><form method="dialog" class="buttons">
      <button class="action primary" value="take">Take the photo</button><button class="action">Cancel</button></form>`;
    document.querySelector(".gradio-container").append(dialog);
    dialog.showModal();
    const video = dialog.firstChild, closed = new Promise(done => { dialog.onclose = done; });
    try {
      video.srcObject = await navigator.mediaDevices.getUserMedia({video: {facingMode: "environment"}});
    } catch {
      dialog.querySelector(".primary").remove();
      video.replaceWith("No camera is available to this page. Upload a photo instead.");
    }
    await closed;
    if (dialog.returnValue === "take" && video.videoWidth) {
      const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
      canvas.getContext("2d").drawImage(video, 0, 0);
      pick(picker, [new File([await canvas.convertToBlob({type: "image/jpeg"})], "camera.jpg", {type: "image/jpeg"})]);
    }
    video.srcObject?.getTracks().forEach(track => track.stop());
    dialog.remove();
  }

  function saveReport(frame) {
    const href = URL.createObjectURL(new Blob([frame.srcdoc], {type: "text/html"}));
    Object.assign(document.createElement("a"), {download: "report.html", href}).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  }

  addEventListener("change", ({target}) => {
    if (!target.matches(".picker input") || !target.files.length) return;
    receive(target.files, target.closest(".picker"));
    target.value = "";
  });
  // A file that misses the picker would otherwise replace the page.
  addEventListener("dragover", event => event.preventDefault());
  for (const kind of ["drop", "paste"]) addEventListener(kind, event => {
    const {files} = event.dataTransfer ?? event.clipboardData;
    if (!files.length) return;
    event.preventDefault();
    // A paste is aimed at nothing: its target is only whatever had the focus last.
    receive(files, kind === "drop" && event.target.closest?.(".picker"));
  });
  addEventListener("click", ({target}) => {
    if (target.matches(".picker .photograph")) photograph(target.closest(".picker"));
    if (target.matches(".save-report")) saveReport(document.querySelector(".report"));
  });
  // The sandbox hides a report's height, so the report tells it.
  addEventListener("message", ({source, data}) => {
    const frame = document.querySelector(".report");
    if (frame && source === frame.contentWindow) frame.style.height = `${Math.ceil(data) + 2}px`;
  });

  Object.assign(stabletta, {send, isUploading: () => sending.size > 0});
})();
