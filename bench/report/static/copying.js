"use strict";

// Gives each `.command` a button that copies it. `execCommand` also works where a page is served without HTTPS.

for (const command of document.querySelectorAll(".command")) {
  const button = Object.assign(document.createElement("button"), { className: "copy", textContent: "Copy" });
  button.addEventListener("click", () => {
    getSelection().selectAllChildren(command);
    button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  });
  button.addEventListener("blur", () => (button.textContent = "Copy"));
  command.before(button);
}
