// The agent under test: it turns a title into the last part of a URL.
export default class Slug {
  id() {
    return "slug";
  }

  async callApi(title) {
    const plain = title.normalize("NFKD").replace(/[\p{M}']/gu, "").toLowerCase();
    return { output: (plain.match(/[a-z0-9]+/g) ?? []).join("-") };
  }
}
