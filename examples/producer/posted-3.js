/**
 * Makes version 2 of version 3, which counts in cents.
 * @param {HubEvent<{money: {cents: number, asset: string}}>} event
 */
export function transform(event) {
  if (!event.data) return event;
  const { cents, asset } = event.data.money;
  return { ...event, data: { ...event.data, money: { value: new Decimal(cents).div(100, 2).toString(), asset } } };
}
