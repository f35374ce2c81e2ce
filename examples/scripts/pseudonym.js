export const about = {
  description: "Replaces a field with a pseudonym, keyed with the secret `key`.",
  example: { field: "taxId" },
};

/** @param {{field?: string, key?: string}} config */
export function checkConfig(config) {
  if (!config.field || !config.key) throw new Error("it needs `field` in its config, and `key` in its secrets");
}

/**
 * @param {HubEvent<Record<string, unknown>>} event
 * @param {{field: string, key: string}} config
 */
export function transform(event, { field, key }) {
  if (event.data?.[field] !== undefined) event.data[field] = hmac("sha256", key, `${event.data[field]}`).toHex();
  return event;
}
