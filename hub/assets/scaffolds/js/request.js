export const about = { description: "Puts each event at its account's own address." };

/**
 * @param {HubEvent} event
 * @param {object} _config
 * @param {Delivery} delivery
 * @returns {RequestChanges}
 */
export function request(event, _config, { id }) {
  if (!event.subject) throw new Error("the event has no subject");
  return { method: "PUT", path: `/accounts/${encodeURIComponent(event.subject)}`, headers: { "Idempotency-Key": id } };
}
