// Shows its event and its context, or returns what the event's body says.

/** @param {any} event @param {any} context */
export const lambdaHandler = async (event, context) => {
  if (event.body && !event.isBase64Encoded) return JSON.parse(event.body);
  const seconds = Math.round(context.getRemainingTimeInMillis() / 1000);
  const shown = [context.functionName, context.memoryLimitInMB, seconds];
  return { event, context: shown, id: context.awsRequestId };
};
