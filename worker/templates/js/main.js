// A function. What runs outside `handler`, such as imports, is paid for only once.

/**
 * Greets the one item of the input `name`.
 * @param {string} name
 */
export function handler(name) {
  return `Hello, ${name}!\n`;
}
