// Marks the plan as outdated from the moment that a choice changes, until the plan of the new choices has arrived.
const form = document.getElementById("plan")?.closest("form");

function choices() {
  const ticked = [...form.querySelectorAll("[data-evaluator]:has([type=checkbox]:checked)")];
  const values = (row) => [...row.querySelectorAll("select")].map(({ value }) => value);
  return ticked.map((row) => [row.dataset.evaluator, ...values(row)].join("/")).join(" ");
}

function mark() {
  form.dataset.outdated = choices() !== document.getElementById("plan").dataset.choices;
}

if (form) {
  form.addEventListener("input", mark);
  new MutationObserver(mark).observe(form, { childList: true });
  // After Back, a browser restores the choices into a page that was made for others.
  addEventListener("pageshow", () => setTimeout(() => {
    mark();
    if (form.dataset.outdated === "true") form.dispatchEvent(new Event("input", { bubbles: true }));
  }));
}
