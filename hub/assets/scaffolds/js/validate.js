/**
 * Warns of each event that has no description.
 * @param {Manifest} manifest
 * @returns {Finding[]}
 */
export function validate(manifest) {
  return manifest.events
    .filter((entry) => !entry.description)
    .map((entry) => ({ severity: "warning", pointer: entry.pointer, message: `describe ${entry.eventKey}` }));
}
