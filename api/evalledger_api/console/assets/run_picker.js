// Adds a search of every run to a menu that lists only the newest. The page stays, so the form keeps what was typed.
const TYPING_MS = 200;

customElements.define("run-picker", class extends HTMLElement {
  #typing;
  #request;
  #next = "";

  connectedCallback() {
    const plain = this.querySelector(".without-script");
    if (!plain) return;
    plain.remove();
    this.querySelector(".with-script").hidden = false;
    this.menu = this.querySelector("select");
    this.search = this.querySelector("[type=search]");
    this.matches = this.querySelector(".matches");
    [this.status, this.list, this.more] = this.matches.children;

    this.search.addEventListener("input", (event) => {
      event.stopPropagation(); // A search changes nothing that the form sends.
      this.#close();
      if (this.search.value.trim()) this.#typing = setTimeout(() => this.#find(), TYPING_MS);
    });
    this.search.addEventListener("change", (event) => event.stopPropagation());
    this.more.addEventListener("click", () => this.#find(this.#next));
    this.addEventListener("keydown", (event) => this.#onKey(event));
    this.matches.addEventListener("mousedown", (event) => event.preventDefault()); // Keeps the focus in the picker.
    this.addEventListener("focusout", ({ relatedTarget }) => this.contains(relatedTarget) || this.#close());
    this.menu.addEventListener("focus", () => this.#close());
  }

  // Shows the first page of matches or, given a cursor, adds the next.
  async #find(cursor) {
    this.#request?.abort();
    const { signal } = (this.#request = new AbortController());
    const query = new URLSearchParams({ search: this.search.value, ...(cursor && { cursor }) });
    const text = await fetch(`${this.dataset.finder}&${query}`, { signal }).then((answer) => answer.text()).catch(() => "");
    if (signal.aborted) return;
    const found = new DOMParser().parseFromString(text, "text/html").getElementById("found");
    const buttons = [...(found?.querySelectorAll("[data-run]") ?? [])].map((row) => this.#buttonFor(row));
    if (cursor) this.list.append(...buttons);
    else this.list.replaceChildren(...buttons);
    if (cursor) (buttons[0] ?? this.search).focus();
    this.#next = found?.dataset.next ?? "";
    this.more.hidden = !this.#next;
    this.status.textContent = found ? this.#summary() : "The search failed. The server is away, or your sign-in has ended.";
    this.matches.hidden = false;
  }

  #summary() {
    const count = this.list.children.length;
    if (this.#next) return `The newest ${count} matches`;
    return ["No run has this in its name, or at the start of its id or commit", "1 match"][count] ?? `${count} matches`;
  }

  #buttonFor(row) {
    const button = Object.assign(document.createElement("button"), { type: "button" });
    button.textContent = row.querySelector("bdi").textContent;
    button.addEventListener("click", () => this.#choose(row.dataset.run, button.textContent));
    return button;
  }

  #choose(run, description) {
    const options = [...this.menu.options];
    if (!options.some(({ value }) => value === run)) this.menu.add(new Option(description, run), options.at(-1));
    this.menu.value = run;
    this.search.value = "";
    this.menu.focus();
    for (const type of ["input", "change"]) this.menu.dispatchEvent(new Event(type, { bubbles: true }));
  }

  #close() {
    clearTimeout(this.#typing);
    this.#request?.abort();
    this.matches.hidden = true;
  }

  #onKey(event) {
    if (event.target === this.menu) return;
    const stops = [this.search, ...(this.matches.hidden ? [] : this.matches.querySelectorAll("button:not([hidden])"))];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      stops[stops.indexOf(event.target) + step]?.focus();
    } else if (event.key === "Escape") {
      this.search.focus();
      this.#close();
    } else if (event.key === "Enter" && event.target === this.search) {
      // It never sends the form, which would act on the run that was chosen before.
      if (this.matches.hidden) this.#find();
      else if (stops.length === 2) stops[1].click();
      else stops[1]?.focus();
    } else {
      return;
    }
    event.preventDefault();
  }
});
