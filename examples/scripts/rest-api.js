// For a REST API that has a signature and status codes of its own.

export const about = { description: "Puts each event at its account's own address, signed with the secret `key`." };

/**
 * @param {HubEvent} event
 * @param {{key: string}} config
 * @param {Delivery} delivery
 * @returns {RequestChanges}
 */
export function request(event, config, { timestamp, body }) {
  if (!event.subject) throw new Error("the event has no subject");
  const signature = hmac("sha256", config.key, `${timestamp}.${body}`).toHex();
  return {
    method: "PUT",
    path: `/accounts/${encodeURIComponent(event.subject)}`,
    headers: { "X-Event-Type": event.type, "X-Signature": `t=${timestamp},v1=${signature}` },
  };
}

/**
 * @param {Answer} answer
 * @returns {Verdict}
 */
export function response({ status, body }) {
  if (status === 409) return "delivered";
  if (status === 422) return "failed";
  if (status === 200 && !JSON.parse(body).ok) return "retry";
}
