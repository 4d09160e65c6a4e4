// What the server says of itself. An exported page starts with that, and with every document that it shows.

export const site = JSON.parse(document.getElementById("lumen-site").textContent);
