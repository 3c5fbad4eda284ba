import { times } from "../../support/arrays.js";

const NUMBERS = [0, -0, 1, -1.5, 2 ** 53, 5e-324, 1e21, Number.NaN, Infinity, -Infinity];
const PIECES = ["", "a", "\0", '"', "\\", "\n", "é", "极", "😀", "\ud800", "\ufeff", "\u2028", "a longer run of text"];
const NAMES = [
  "a",
  "",
  "0",
  "7",
  "__proto__",
  "constructor",
  "prototype",
  "polluted",
  "toJSON",
  "then",
  "length",
  "😀",
];
const WORDS = ["Date", "Array", "undefined", "BigInt", "Object", "Buffer"];
const VIEWS = [Uint8Array, Uint8ClampedArray, Int16Array, Uint32Array, Float64Array, BigInt64Array, DataView];

export class User {
  constructor(name) {
    this.name = name;
  }
}

export class Money {
  #cents;

  constructor(cents) {
    this.#cents = cents;
  }

  toString() {
    return String(this.#cents);
  }
}

export const TYPES = {
  User,
  Money: { class: Money, encode: String, decode: (text) => new Money(Number(text)), immutable: true },
};

const TEMPORAL_TEXTS = {
  Instant: "2024-02-29T12:00:00.123456789Z",
  ZonedDateTime: "2024-02-29T12:00+01:00[Europe/Paris]",
  PlainDate: "2024-02-29",
  PlainDateTime: "2024-02-29T12:00",
  PlainTime: "12:00:01",
  PlainYearMonth: "2024-02",
  PlainMonthDay: "02-29",
  Duration: "P1DT2H",
};
/** None where the runtime lacks Temporal. */
const temporalFactories = Object.entries(globalThis.Temporal ? TEMPORAL_TEXTS : {}).map(
  ([name, text]) =>
    () =>
      Temporal[name].from(text),
);

/** Any key that a group with `TYPES` accepts, from so few parts that many are equal or look alike. */
export function randomKey(random, depth = 2, isNested = false) {
  const pick = (list) => list[random(list.length)];
  const part = () => randomKey(random, depth - 1, true);
  const leaves = [
    () => pick([0, -0, 1, 1.5, 1n, "1", "0", "a:1", "2024-02-29", '["Date",0]', "\uffff", "\uffff![1]", "Date"]),
    () => (isNested ? pick([null, undefined, true]) : "a"),
    () =>
      pick([
        new Date(0),
        new Date(1),
        new URL("a:1"),
        new Money(1),
        ...temporalFactories.slice(0, 3).map((create) => create()),
      ]),
  ];
  const containers = [
    () => times(random(3), part),
    () => Object.fromEntries(times(random(3), () => [pick(["a", "b", "__proto__"]), part()])),
    () => new User(part()),
  ];
  return pick(depth > 0 && random(4) > 0 ? containers : leaves)();
}

/** Any value that a group with `TYPES` accepts, rich in what a careless encoding would get wrong. */
export function randomValue(random, depth = 4) {
  const pick = (list) => list[random(list.length)];
  const some = (make) => times(random(5), make);
  const part = () => randomValue(random, depth - 1);
  const buffer = () => Uint8Array.from(times(8 * random(4), () => random(256))).buffer;
  const object = () => Object.fromEntries(some(() => [pick(NAMES), part()]));
  const leaves = [
    () => pick([true, false, null, undefined, ...WORDS]),
    () => pick(NUMBERS),
    () => some(() => pick(PIECES)).join(""),
    () => BigInt(random(2_001) - 1_000) ** BigInt(random(30)),
    () => new Date(pick([0, -1, 8.64e15, Number.NaN, random(2 ** 31)])),
    () => new (pick(VIEWS))(buffer()),
    buffer,
    () => pick([() => new Money(random(9)), () => new URL("a:b?c#d"), () => /\/a+/gu, ...temporalFactories])(),
  ];
  const containers = [
    object,
    () => Object.setPrototypeOf(object(), null),
    () => some(part),
    () => new User(part()),
    () => [new TypeError("message", { cause: part() })],
    () => new Set(some(part)),
    () => new Map(some(() => [part(), part()])),
  ];
  return pick(depth > 0 && random(3) > 0 ? containers : leaves)();
}
