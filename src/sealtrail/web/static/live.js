// Keeps a page up to date, without moving anything that a person is using. All works without it.

const $ = (selector, within = document) => within.querySelector(selector);
const SESSION = /^\/s\/[0-9a-f]{24}/;
const POLL_MS = 1000;
const ARMING_MS = 800;
const SLOW_MS = 3000;
const PATIENCE_MS = 20000;
const FOLLOWED = 50;
const PAGE_ROWS = 25;
const LIVE = { "X-Live": "1" };
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const base = document.body.dataset.base;
const page = $("#page");
const title = document.title;

// A link from elsewhere comes without the cookie, and a shared one has another session's path.
// localStorage belongs to this port alone, so it can lead back to this browser's own session.
function findSession() {
  const arrival = document.body.dataset.arrival;
  const here = location.pathname.match(SESSION)?.[0] ?? "";
  const own = localStorage.getItem("session");
  const onward = location.pathname.slice(here.length) + location.search + location.hash;
  $("[name=next]").value += location.hash;
  if (arrival === "elsewhere") location.replace(location.origin + (here || own || "") + onward);
  else if (arrival === "direct" && own && own !== here) location.replace(own + onward);
}

// The server writes every time in UTC. The offset is each time's own, so it can be searched for.
function localize(within) {
  const two = (number) => String(number).padStart(2, "0");
  for (const each of within.querySelectorAll("[data-time]")) {
    const time = new Date(each.dataset.time);
    const ahead = -Math.round(time.getTimezoneOffset());
    if (!ahead) continue;
    const [day, clock] = new Date(time.getTime() + ahead * 60000).toISOString().split(/[T.]/);
    const [hours, minutes] = [Math.floor(Math.abs(ahead) / 60), Math.abs(ahead) % 60];
    const zone = `UTC${ahead < 0 ? "-" : "+"}${hours}${minutes ? `:${two(minutes)}` : ""}`;
    each.title = each.dataset.time;
    each.textContent = each.textContent.replace(
      /([\d-]{10} )?[\d:]{8}(\.\d+)? UTC(?![+-])/,
      (_, dated, fraction) => `${dated ? `${day} ` : ""}${clock}${fraction ?? ""} ${zone}`,
    );
  }
}

// Times that are typed are read in the same zone, unless the address already gave some in another.
function nameZone() {
  const field = $("[name=zone]");
  const given = new URLSearchParams(location.search);
  if (!field || ["day", "since", "until"].some((name) => given.get(name))) return;
  field.value = Intl.DateTimeFormat().resolvedOptions().timeZone;
  for (const each of document.querySelectorAll(".zone")) each.textContent = field.value;
}

function toast(text, action, act) {
  const box = $("#toast");
  if (box.dataset.text === text) return;
  box.dataset.text = text;
  box.replaceChildren(text);
  if (action) {
    const button = Object.assign(document.createElement("button"), { textContent: action });
    button.onclick = act;
    box.append(button);
  }
}

async function fetchPage(address) {
  const response = await fetch(address, { headers: LIVE });
  const fresh = $("#page", new DOMParser().parseFromString(await response.text(), "text/html"));
  if (!fresh) throw new Error("That was not a page.");
  localize(fresh);
  return fresh;
}

localize(document);
let drawn = page?.innerHTML;
let held = null;
let pointer = "";
let movedAt = -Infinity;

function inUse() {
  const selection = getSelection();
  return (
    $(".sending", page) ||
    (!selection.isCollapsed && selection.containsNode(page, true)) ||
    (pointer === "mouse" && $(":is(a, button):hover", page)) ||
    performance.now() - movedAt < 1000
  );
}

function draw() {
  const open = [...page.querySelectorAll("details[open]")].map((each) => each.id);
  const focused = page.contains(document.activeElement) && identify(document.activeElement);
  drawn = held.innerHTML;
  page.replaceChildren(...held.childNodes);
  for (const id of open) document.getElementById(id)?.setAttribute("open", "");
  const controls = focused ? [...page.querySelectorAll("a, button, summary")] : [];
  controls.find((each) => identify(each) === focused)?.focus({ preventScroll: true });
  held = null;
}

function identify(control) {
  return [control.closest("[id]").id, control.tagName, control.getAttribute("href")].join(" ");
}

// A card keeps its place and size for as long as the page is open, so that no other card's
// button can slide under a click. New ones go last.
function settle(card, { message, final, failed }) {
  card.classList.add("settled");
  card.classList.toggle("followed", !final);
  $("fieldset", card).disabled = true;
  $("output", card).value = message;
  $("output", card).classList.toggle("bad", Boolean(failed));
}

// A card that has just appeared or moved takes no click for a moment.
function arm(card) {
  const buttons = [...card.querySelectorAll("button:enabled")];
  for (const each of buttons) each.disabled = true;
  pause(ARMING_MS).then(() => buttons.forEach((each) => (each.disabled = false)));
}

function rearming(change) {
  const cards = [...page.querySelectorAll(".request:not(.settled)")];
  const place = (card) => $("form", card).offsetTop;
  const before = cards.map(place);
  change();
  cards.filter((card, n) => place(card) !== before[n]).forEach(arm);
}

function updateInbox(fresh) {
  const inbox = $("#inbox");
  if (!$("#inbox", fresh)) return; // It cannot be read just now, and the status says why.
  for (const card of inbox.querySelectorAll(".request:not(.settled, .sending)")) {
    const now = $(`#${card.id}`, fresh);
    if (now) $(".progress", card).replaceWith($(".progress", now));
    else settle(card, { message: "No longer waiting." });
  }
  for (const card of fresh.querySelectorAll(".request")) {
    if (document.getElementById(card.id)) continue;
    arm(card);
    $(".empty", inbox)?.remove();
    inbox.append(card);
  }
  if (!$("#reach:hover, #reach:focus-within")) $("#reach").replaceWith($("#reach", fresh));
}

function noteEdits(event) {
  const form = event.target.form;
  const changed = [...form.querySelectorAll("textarea")].some((each) => each.value !== each.defaultValue);
  $(".primary", form).textContent = changed ? "Approve as changed" : "Approve";
}

// Sends a form in the background, so that its progress and any error show beside its button.
async function send(event) {
  const form = event.target;
  const output = $("output", form);
  if (!output) return;
  event.preventDefault();
  const card = form.closest(".request");
  const box = card ?? form;
  if (box.classList.contains("sending")) return;
  box.classList.add("sending");
  const say = (message, failed) => {
    rearming(() => (output.value = message));
    output.classList.toggle("bad", Boolean(failed));
  };
  say("Sending…");
  const slow = setTimeout(say, SLOW_MS, "Still waiting for the trail, which is busy…");
  try {
    const response = await fetch(event.submitter.getAttribute("formaction") ?? form.action, {
      method: "POST",
      headers: LIVE,
      body: new URLSearchParams(new FormData(form)),
    });
    if (response.status === 401) return say("You are signed out. Nothing was done.", true);
    const refused = response.status < 500 && /plain/.test(response.headers.get("content-type"));
    const reply = refused ? { message: await response.text() } : await response.json();
    say(reply.message.replaceAll("`", ""), !response.ok);
    if (card && reply.settled) {
      settle(card, response.ok ? reply : { message: output.value, final: true, failed: true });
      card.tabIndex = -1;
      card.focus({ preventScroll: true });
    } else if (response.ok && !card) {
      location.reload();
    }
  } catch {
    say("No reply came. Reload to see whether this was done.", true);
  } finally {
    clearTimeout(slow);
    box.classList.remove("sending");
  }
}

// The server looks for a moment at a time. Go on until there is a page of results, adding each
// below the last. The pager is hidden meanwhile, since it would move.
async function seek() {
  page.classList.add("seeking");
  try {
    while (page.dataset.live === "seek" && page.querySelectorAll("tbody tr").length < PAGE_ROWS) {
      const fresh = await fetchPage($("a[rel=next]", page).href);
      page.dataset.live = fresh.dataset.live === "seek" ? "seek" : "never";
      if (!location.search.includes("before=")) $("a[rel=first]", fresh)?.remove();
      if ($("tbody", page) && $("#reach", fresh)) {
        $("tbody", page).append(...fresh.querySelectorAll("tbody tr"));
        for (const id of ["#reach", "#count"]) $(id)?.replaceWith($(id, fresh));
      } else {
        page.replaceChildren(...fresh.childNodes);
      }
    }
  } finally {
    page.classList.remove("seeking");
  }
}

function fill(box, html) {
  if (box.dataset.html === html) return;
  box.innerHTML = box.dataset.html = html;
  localize(box);
}

function showStatus(status) {
  fill($("#badge"), status.badge);
  fill($("#banners"), status.banners);
  for (const [index, fate] of Object.entries(status.fates)) settle($(`[data-index="${index}"]`), fate);
  $("#waiting").dataset.count = status.waiting;
  $("#waiting").textContent = status.waiting < 100 ? status.waiting : "99+";
  $("#switch").classList.toggle("stopped", status.stopped);
  document.title = status.waiting ? `(${status.waiting}) ${title}` : title;
}

function showUnknown(word) {
  fill($("#badge"), `<span class="state plain"><b>${word}</b></span>`);
}

async function poll() {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const follow = [...page.querySelectorAll(".followed")].slice(-FOLLOWED).map((card) => card.dataset.index);
  const response = await fetch(`${base}/status?follow=${follow}`, { headers: LIVE, signal });
  if (response.status === 401 || response.status === 403) {
    showUnknown("Signed out");
    return toast("You are signed out.", "Sign in", () => location.reload());
  }
  const status = await response.json();
  const mode = page.dataset.live;
  rearming(() => showStatus(status));
  if (document.hidden) return;
  if (mode === "always" || (status.stamp !== document.body.dataset.stamp && /swap|inbox/.test(mode))) {
    const fresh = await fetchPage(location.href);
    document.body.dataset.stamp = status.stamp;
    if (mode === "inbox") rearming(() => updateInbox(fresh));
    else held = fresh.innerHTML === drawn ? null : fresh;
  }
  if (held && !inUse()) draw();
  if (held) toast("There is new activity.", "Show it", () => (held && draw(), toast("")));
  else toast("");
}

async function keepPolling() {
  for (;;) {
    await pause(document.hidden ? 5 * POLL_MS : POLL_MS);
    await poll().catch(() => {
      showUnknown("Offline");
      toast("The server does not answer. This page may be out of date.");
    });
  }
}

if (page) {
  addEventListener("beforeprint", () => {
    for (const each of page.querySelectorAll(".waterfall details")) each.open = true;
  });
  for (const type of ["pointermove", "pointerdown"]) {
    page.addEventListener(type, (event) => {
      pointer = event.pointerType;
      movedAt = performance.now();
    });
  }
  $("main").addEventListener("submit", send);
  $("#inbox")?.addEventListener("input", noteEdits);
  nameZone();
  keepPolling();
  seek();
  if (base) localStorage.setItem("session", base);
} else {
  findSession();
}
