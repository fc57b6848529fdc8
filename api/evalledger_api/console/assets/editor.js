// Keeps the evaluator editor's draft through Back, Forward and Reload. The tab holds the draft's newest text, and the
// address only its key and a step. A page that is returned to sends the draft, and shows the form that it gets.
"use strict";

const editorForm = () => document.getElementById("editor");
// The token's second half stands for the person, so nobody else who signs in here gets the draft.
const storageKey = (draft) => `draft:${editorForm().elements.csrf.value.split(".")[1]}:${draft}`;

function keepDraft() {
  const form = editorForm();
  const fields = new URLSearchParams(new FormData(form));
  fields.delete("csrf");
  sessionStorage.setItem(storageKey(fields.get("key")), fields);
  const address = new URL(form.dataset.address, location.href);
  address.searchParams.set("draft", fields.get("key"));
  address.searchParams.set("step", fields.get("step"));
  history.replaceState(null, "", address); // This also turns the entry into a GET, which a browser can load again.
}

async function restoreDraft(stored, step) {
  const form = editorForm();
  const body = new URLSearchParams(stored);
  body.set("csrf", form.elements.csrf.value);
  body.set("do", `step:${step}`);
  form.inert = true;
  const text = await fetch(form.action, { method: "POST", body }).then((answer) => answer.text()).catch(() => "");
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!page.getElementById("editor")) {
    document.getElementById("unrestored").hidden = false;
    return;
  }
  page.querySelector("noscript").remove(); // A parsed copy has its content as a real field.
  document.getElementById("main").replaceWith(page.getElementById("main"));
  document.title = page.title;
}

addEventListener("pageshow", () => {
  const query = new URLSearchParams(location.search);
  const stored = sessionStorage.getItem(storageKey(query.get("draft")));
  if (stored) restoreDraft(stored, query.get("step"));
  else keepDraft();
});

document.addEventListener("input", ({ target }) => target.closest("#editor") && keepDraft());
