/**
 * Makes version 1 of version 2, which moved `amount` and `assetCode` into `money`.
 * @param {HubEvent<{money: {value: string, asset: string}}>} event
 */
export function transform(event) {
  if (!event.data) return event;
  const { money, ...rest } = event.data;
  return { ...event, data: { ...rest, amount: money.value, assetCode: money.asset } };
}
