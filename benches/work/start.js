// Prints the milliseconds from importing the package to its first value.

const start = performance.now();
const { Group } = await import("geecache");
const value = await new Group({ getter: async (key) => `the score of ${key}` }).get("Tom");
const ms = performance.now() - start;
if (value !== "the score of Tom") throw new Error(`wrong value: ${value}`);
console.log(ms);
