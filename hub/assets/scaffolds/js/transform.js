/**
 * Replaces a transfer's description with a summary. All else keeps its text and its order.
 * @param {HubEvent<{amount: Amount, assetCode: string, description?: string}>} event
 */
export function transform(event) {
  if (event.data?.amount !== undefined) {
    event.summary = `${new Decimal(event.data.amount).round(2)} ${event.data.assetCode}`;
    delete event.data.description;
  }
  return event;
}
