/** @param {{least?: Amount}} config */
export function checkConfig(config) {
  if (!config.least) throw new Error("least is required");
}

/**
 * @param {HubEvent<{amount: Amount}>} event
 * @param {{least: Amount}} config
 */
export function match(event, config) {
  return new Decimal(event.data?.amount ?? 0).gte(config.least);
}
