/** Returns an array of `count` elements, each `createElement(index)`. */
export function times(count, createElement) {
  return Array.from({ length: count }, (_, index) => createElement(index));
}
