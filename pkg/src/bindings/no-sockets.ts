/** The build substitutes this module for `sockets.ts` where peers are reached only through `fetch`. */
export const sockets = undefined;
