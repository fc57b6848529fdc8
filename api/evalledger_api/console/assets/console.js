// Every page works without this. It adds the theme switch, guards against double clicks, and keeps parts of a page
// current: each `data-region` is replaced by the one with its id in a fresh copy of the page.
"use strict";

const root = document.documentElement;
const LIVE_MS = 1000;
const SIGNED_OUT_MS = 5000;
const TYPING_MS = 200;
const SENDING_MS = 5000;

if (localStorage.theme) root.dataset.theme = localStorage.theme;

document.addEventListener("click", ({ target }) => {
  if (!target.closest("[data-theme-switch]")) return;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
});

const FOCUSABLE = "a, button, input, summary, [tabindex]";
const withoutKeys = (region) => region.outerHTML.replace(/ name="key" value="\w*"| open=""/g, "");

function replace(old, fresh) {
  if (withoutKeys(old) === withoutKeys(fresh)) return;
  const focused = [...old.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  old.replaceWith(fresh);
  fresh.querySelectorAll(FOCUSABLE)[focused]?.focus({ preventScroll: true });
}

let newest = 0;
let isSignedOut = false;

async function refresh(url, options) {
  const turn = ++newest;
  const answer = await fetch(url, options).catch(() => null);
  const text = (await answer?.text().catch(() => null)) ?? "";
  if (turn !== newest) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  const pairs = [...document.querySelectorAll("[data-region]")].map((old) => [old, page.getElementById(old.id)]);
  const isWhole = pairs.every(([, fresh]) => fresh);
  isSignedOut = Boolean(page.querySelector('form[action^="/console/sign-in"]'));
  document.getElementById("signed-out").hidden = !isSignedOut;
  document.getElementById("stale").hidden = isWhole || isSignedOut;
  if (isWhole) pairs.forEach(([old, fresh]) => replace(old, fresh));
}

async function follow() {
  if (!document.hidden && document.querySelector("[data-live]")) await refresh(location.href);
  setTimeout(follow, isSignedOut ? SIGNED_OUT_MS : LIVE_MS);
}
setTimeout(follow, LIVE_MS);

let typing;

document.addEventListener("input", ({ target }) => {
  const form = target.closest("form[data-refresh]");
  if (!form) return;
  clearTimeout(typing);
  typing = setTimeout(() => refresh(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) }), TYPING_MS);
});

// The second click of a double click can land on the next page, whose button acts on something else.
document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (event.detail > 1 && button?.type === "submit" && button.form?.matches('[method="post"]')) event.preventDefault();
}, { capture: true });

// While one form is on its way, no other is sent. Nothing says that a person has stopped the browser, so this wears off.
let sending;

function stopSending() {
  clearTimeout(sending);
  root.removeAttribute("data-sending");
}

addEventListener("submit", (event) => {
  if (event.defaultPrevented || !event.target.matches('[method="post"]')) return;
  if (root.hasAttribute("data-sending")) return event.preventDefault();
  clearTimeout(typing);
  root.setAttribute("data-sending", "");
  sending = setTimeout(stopSending, SENDING_MS);
});
addEventListener("pageshow", ({ persisted }) => persisted && stopSending());
