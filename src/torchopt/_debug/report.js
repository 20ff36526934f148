"use strict";
// Shows one section at a time, chosen by the address: #pass3, #input or #input-12.
const sections = [...document.querySelectorAll("section")];
let current = null;

async function unpack(listing) {
  const packed = listing.dataset.packed;
  delete listing.dataset.packed;
  const bytes = Uint8Array.from(atob(packed), (char) => char.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  listing.innerHTML = await new Response(stream).text(); // escaped when the page was written
}

async function show() {
  const id = location.hash.slice(1);
  current =
    sections.find((section) => section.id === id.split("-")[0]) ??
    sections.find((section) => "failed" in section.dataset) ??
    sections[0];
  for (const section of sections) section.hidden = section !== current;
  for (const link of document.querySelectorAll("nav a")) {
    link.closest("tr").classList.toggle("current", link.hash === "#" + current.id);
  }
  const listing = current.querySelector("[data-packed]");
  if (listing) await unpack(listing);
  document.querySelector(".chosen")?.classList.remove("chosen");
  const line = id.includes("-") && document.getElementById(id);
  if (line) {
    line.classList.add("chosen");
    line.scrollIntoView({ block: "center" });
  }
}

addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  const step = { j: 1, k: -1 }[event.key];
  const next = step && !event.ctrlKey && !event.metaKey && sections[sections.indexOf(current) + step];
  if (next) location.hash = next.id;
});
document.body.classList.add("paged");
show();
