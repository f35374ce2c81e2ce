export const about = { description: "For a receiver that reports a failure with 200, and a duplicate with 409." };

/**
 * @param {Answer} answer
 * @returns {Verdict}
 */
export function response({ status, body }) {
  if (status === 409) return "delivered";
  if (status === 200 && !JSON.parse(body).ok) return "retry";
  // The hub decides about any other answer.
}
