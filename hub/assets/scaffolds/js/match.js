/**
 * Lets through transfers of at least `minimum`.
 * @param {HubEvent<{amount?: Amount}>} event
 * @param {{minimum: Amount}} config
 */
export function match(event, config) {
  return new Decimal(event.data?.amount ?? 0).gte(config.minimum);
}

/**
 * Runs when a subscription is saved. An exception refuses the config.
 * @param {{minimum?: Amount}} config
 */
export function checkConfig(config) {
  if (config.minimum === undefined) throw new Error("minimum is required");
  new Decimal(config.minimum);
}
